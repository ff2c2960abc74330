"""Tests of other programs skip where those are missing."""

import shutil

import pytest

from tests.support.machines import PROJECT

EXAMPLES = PROJECT / "examples" / "kinds"


def needs(*programs):
    lacking = [each for each in programs if shutil.which(each) is None]
    skip = pytest.mark.skipif(bool(lacking), reason=f"needs {', '.join(lacking)}")
    return lambda test: pytest.mark.slow(skip(test))
