"""Runs a node of a job's Ray, in a Python that may have no rota, or another release of it."""

import importlib
import importlib.util
import os
import sys
from typing import Any

_PACKAGE = "_rota_job_ray"


def load(module: str) -> Any:
    """Imports a module of this folder, without putting the folder on the path."""
    if _PACKAGE not in sys.modules:
        path = os.path.join(os.path.dirname(__file__), "__init__.py")
        spec = importlib.util.spec_from_file_location(_PACKAGE, path)
        assert spec is not None
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    return importlib.import_module(f"{_PACKAGE}.{module}")


if __name__ == "__main__":
    del sys.path[0]
    load("node").main()
