"""Adapts `ray.init` inside a job, for a program that expects to start a Ray of its own.

Ray refuses `num_cpus` and its like when a cluster is running. If the job's Ray is what the program
asks for, or the most that it can have, the program joins that. Otherwise it gets a second Ray with
its own settings, within the job's allocation.
"""

from __future__ import annotations

import functools
import json
import os
import pickle
import subprocess
import sys
import tempfile
from typing import Any

SHARE = "ROTA_RAY_SHARE"
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"

# These arguments describe a node. Each size maps to the option of rota that limits it.
_SIZES = {
    "num_cpus": "cpus",
    "num_gpus": "gpus",
    "object_store_memory": "memory",
    "_memory": "memory",
}
_SETTINGS = ("resources", "labels", "_system_config", "_enable_object_reconstruction", "_node_name")
# Ray accepts these on a running cluster too, but ignores them.
_MINOR_SETTINGS = ("object_spilling_directory", "_plasma_directory", "_tracing_startup_hook")
# rota decides these itself, for the reasons given.
_IGNORED = {
    "include_dashboard": "a job's Ray has no dashboard",
    "_temp_dir": "a job's Ray keeps its files in $TMPDIR",
    "_node_ip_address": "a job's Ray listens where its hosts can reach it",
    "_metrics_export_port": "a job's Ray takes a free port, since jobs share their host",
    "enable_resource_isolation": "it is rota that confines the job",
}

# The command runs inside these parts of the runtime environment, and so does a Ray that it starts.
_INHERITED = ("working_dir", "py_modules", "pip", "uv", "conda")


def adapt(ray: Any) -> None:
    share = json.loads(os.environ.get(SHARE, "{}"))
    if not share or share["job"] != os.environ.get("ROTA_JOB_ID"):
        return  # The variable was inherited from the job that submitted this one.
    original, second = ray.init, _SecondRay(share)

    @functools.wraps(original)
    def init(address: str | None = None, **arguments: Any) -> Any:
        if not ray.is_initialized():
            second.stop()
            wanted = address or os.environ.get("RAY_ADDRESS")
            if wanted in (None, "local") or (address is None and wanted == share["address"]):
                node = _pop_node_arguments(arguments, share)
                address = second.start(node) if node else share["address"]
        return original(address, **arguments)

    # Ray's own libraries call it through the private module that defines it.
    ray.init = sys.modules[original.__module__].init = init  # type: ignore[attr-defined]


def _pop_node_arguments(arguments: dict[str, Any], share: dict[str, Any]) -> dict[str, Any]:
    """Removes the arguments that describe a node, and returns them if they need a second Ray."""
    sizes = {name: size for name in _SIZES if (size := arguments.pop(name, None)) is not None}
    settings = {name: value for name in _SETTINGS if (value := arguments.pop(name, None))}
    minor = {name: value for name in _MINOR_SETTINGS if (value := arguments.pop(name, None))}
    for name, reason in _IGNORED.items():
        if value := arguments.pop(name, None):
            _warn(f"{name}={value}", reason)

    if share["hosts"] > 1 and not settings:
        totals = "{num_cpus} CPUs and {num_gpus} GPUs".format(**share["totals"])
        for name, value in (sizes | minor).items():
            if value != share["totals"].get(name):
                _warn(f"{name}={value}", f"it joins the job's Ray, with {totals} on all its hosts")
        return {}
    node = _smaller_than_job(sizes, share) | settings | minor
    if share["hosts"] > 1:
        _warn(", ".join(settings), "for that it gets a Ray on only the first of the job's hosts")
    return node


def _smaller_than_job(sizes: dict[str, Any], share: dict[str, Any]) -> dict[str, Any]:
    smaller = {}
    for name, size in sizes.items():
        option = _SIZES[name]
        most = share[option]
        if size < most or (option == "memory" and not most):  # A memory of 0 means no limit.
            smaller[name] = size
        elif option == "memory":
            _warn(f"{name}={size}", f"the job's --memory is {most} bytes, so it gets part of that")
        elif size > most:
            _warn(f"{name}={size}", f"the job has --{option} {most}, so it gets {most}")
    return smaller


def _warn(asked: str, reason: str) -> None:
    print(f"rota: ray.init was given {asked}, but {reason}", file=sys.stderr, flush=True)


class _SecondRay:
    """A Ray that ends at the program's next `ray.init`, or when the program's exit closes stdin."""

    def __init__(self, share: dict[str, Any]) -> None:
        self._share = share
        self._process: subprocess.Popen[bytes] | None = None
        self._replaced: dict[str, str | None] = {}  # the earlier values of changed variables

    def start(self, arguments: dict[str, Any]) -> str:
        folder = tempfile.mkdtemp(prefix="ray-", dir=self._share["scratch"])
        share = self._share | {"hosts": 1, "scratch": folder, "is_second": True}
        process = self._process = subprocess.Popen(
            [sys.executable, os.path.dirname(__file__), json.dumps(share)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"},
        )
        assert process.stdin is not None
        assert process.stdout is not None
        pickle.dump(arguments, process.stdin)
        process.stdin.flush()
        report = json.loads(process.stdout.readline() or '{"failure": "Ray ended as it started"}')
        if "failure" in report:
            raise RuntimeError(report["failure"])

        variables = {"RAY_ADDRESS": report["address"]}
        if JOB_CONFIG in os.environ:
            runtime_env = json.loads(os.environ[JOB_CONFIG])["runtime_env"]
            rest = {key: value for key, value in runtime_env.items() if key not in _INHERITED}
            variables[JOB_CONFIG] = json.dumps({"runtime_env": rest})
        self._replaced = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)
        return str(report["address"])

    def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            self._process.wait()
            self._process = None
        while self._replaced:
            name, value = self._replaced.popitem()
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
