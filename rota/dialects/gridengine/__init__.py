"""The Grid Engine dialect: its commands, its `#$` lines, and the import of its configuration.

The commands run with `python -IS` and must start fast. The modules that they load may import only
the standard library and rota, and must avoid slow imports such as `typing` and `dataclasses`.
"""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

Fields = dict[str, "Any"]  # a JSON object: a request, a reply, or the options given to qsub
