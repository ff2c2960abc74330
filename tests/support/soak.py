"""Tests that run at a small size in the suite, and at their full size under scripts/soak.

Such a test has the `soak` marker, by which the script finds it.
"""

import os

import pytest

_IS_SOAKING = bool(os.environ.get("SOAK"))


def size(usual, full):
    return full if _IS_SOAKING else usual


def seeds(usual, full):
    """A decorator that runs a test once for each `seed`, and adds the marker."""
    return lambda test: pytest.mark.soak(
        pytest.mark.parametrize("seed", range(size(usual, full)))(test)
    )
