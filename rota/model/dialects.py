"""The list of dialects, which are the front ends that imitate other schedulers.

The core never imports a dialect. Where it needs something from one, it loads a module of the
dialect's `hooks` package by name:

- `script_headers.read` turns a script's directives into options, for `rota submit`.
- `stored_options.check` checks the data that the dialect keeps with a job, at the gateway.
- `stored_options.submit_folder` finds in that data the folder from which the job was submitted.
- `task_environment.prepare` adds the dialect's variables and files to a task, on its host.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Literal

# Each dialect's package under `rota.dialects`, by the prefix of its directives in a script.
DIALECTS = {"#$": "gridengine"}


def hook(
    dialect: str, name: Literal["script_headers", "stored_options", "task_environment"]
) -> Any:
    return __import__(f"rota.dialects.{dialect}.hooks.{name}", fromlist=[name])
