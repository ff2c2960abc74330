"""Lists the pages of the manual that are generated from the code."""

from tests.docs.references import commands, config, python
from tests.support.cluster import run_rota

REFERENCES = {
    "docs/reference/commands.md": commands.page,
    "docs/reference/config.md": config.page,
    "docs/reference/python.md": python.page,
    "docs/rota.schema.json": lambda: run_rota("config", "schema").stdout,
}
