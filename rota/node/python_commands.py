"""Builds the command lines that run one of rota's functions in a new Python process."""

import os
import sys

_SET_PATH = "import sys; sys.path[:] = sys.argv.pop(1).split(':')"


def python_command(module: str, function: str = "main") -> list[str]:
    """The new process uses this one's import path, whatever its environment and folder are."""
    paths = [os.path.abspath(each) for each in sys.path if each]
    paths.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    code = f"{_SET_PATH}; from {module} import {function}; {function}()"
    return [sys.executable, "-I", "-S", "-B", "-c", code, ":".join(dict.fromkeys(paths))]
