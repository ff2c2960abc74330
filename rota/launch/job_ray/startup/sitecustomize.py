"""Adapts `ray.init` once Ray is imported. Every Python of a `--ray` job runs this at its start."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))


class _RayFinder:
    """Lets the other finders find Ray, and only adds a step to its loading."""

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "ray":
            return None
        others = (each for each in sys.meta_path if not isinstance(each, _RayFinder))
        specs = (each.find_spec(name, None) for each in others if hasattr(each, "find_spec"))
        spec = next(filter(None, specs), None)
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == "ray" and hasattr(module, "init"):
                import runpy

                program = runpy.run_path(os.path.join(os.path.dirname(_HERE), "__main__.py"))
                program["load"]("ray_init").adapt(module)

        spec.loader.exec_module = execute_and_adapt  # type: ignore[method-assign]
        return spec


def _run_hidden_sitecustomize() -> None:
    """Runs the `sitecustomize` that the user or the system may have further along the path."""
    own = sys.modules.pop(__name__)
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _RayFinder())
    _run_hidden_sitecustomize()
