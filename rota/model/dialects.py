"""Lists the dialects (the front ends that imitate other schedulers), and loads their hooks.

The core never imports a dialect. Where it needs something from one, it loads a module of the
dialect's `hooks` package by name:

- `script_headers.read` turns a script's directives into `Headers`, for `rota submit`.
- `stored_options.check` checks the data that the dialect keeps with a job, at the gateway.
- `stored_options.submit_folder` finds in that data the folder from which the job was submitted.
- `task_environment.prepare` adds the dialect's variables and files to a task, on its host.
- `task_environment.PROGRAMS` has the text of each command that such a task must find on its PATH.

Only some dialects have these:

- `accounting_file.recognizes` knows the scheduler's log by its first line, which may be a header,
  and `accounting_file.read` reads that log for `rota simulate`.
- `settings_section.SECTION` is the model of the dialect's section of `rota.yaml`, and
  `settings_section.cross_check` checks that section against the other settings.
- `default_settings.section` returns the section as it is when `rota.yaml` does not set it.

The section has the name of the dialect. `Settings` holds it as data that the core never reads.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Each dialect's package under `rota.dialects`, by the prefix of its directives in a script.
DIALECTS = {
    "#$": "gridengine",
    "#SBATCH": "slurm",
    "#PBS": "pbs",
    "#BSUB": "lsf",
}
WITH_ACCOUNTING_FILE = ("gridengine", "slurm")
WITH_SETTINGS = ("gridengine",)
# In a task, this variable may list those that its dialect has set. No new job inherits them.
VARIABLE_LIST = "ROTA_DIALECT_VARIABLES"


def hook(dialect: str, name: str) -> "Any":
    return __import__(f"rota.dialects.{dialect}.hooks.{name}", fromlist=[name])
