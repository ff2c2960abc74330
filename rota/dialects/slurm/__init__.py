"""The Slurm dialect: its commands, its `#SBATCH` lines, and the import of its configuration.

The commands run with `python -IS` and must start fast. The modules that they load may import only
the standard library and rota, and must avoid slow imports such as `typing` and `dataclasses`.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Fields = dict[str, "Any"]  # a JSON object: a request, a reply, or the options given to a command

VERSION = "23.02.0"  # Tools compare it. From this release on, Slurm makes the folders of logs.
CLUSTER_NAME = "rota"
