"""Implements `rota config`, and reads the `rota.yaml` files that other commands are given."""

import json

from rota.cli.arguments import Parser
from rota.cli.console import note, print_json, print_text
from rota.client.cluster import Cluster
from rota.model import size_limits
from rota.model.errors import Invalid, RotaError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.model.settings.site import Settings


def config(parser: Parser) -> None:
    parser.add_argument(
        "action",
        choices=("check", "apply", "show", "schema"),
        help="check validates FILE without a cluster; apply puts it in force; show prints its "
        "settings, or without FILE the cluster's; schema prints a JSON Schema for editors",
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help="the settings (default: rota.yaml)")
    parser.add_json_switch()
    arguments = parser.read(
        "rota config check rota.yaml",
        "rota config show",
        "rota config schema > rota.schema.json",
        usage="check|apply|show [FILE] | schema",
    )
    if arguments.action == "schema":
        from rota.config.json_schema import json_schema

        if arguments.file is not None:
            parser.error("schema takes no FILE")
        print(json.dumps(json_schema(), indent=2))
    elif arguments.action == "show":
        _show(arguments.file, arguments.json)
    else:
        path, applies = arguments.file or "rota.yaml", arguments.action == "apply"
        content, _ = read_config_file(path)
        if applies:
            note(*Cluster().gateway.change("apply", content, file=path)["notes"])
        note(f"{path} is {'in force' if applies else 'valid'}")
        if arguments.json:
            print_json({"file": path, "valid": True, "applied": applies})


def _show(path: str | None, as_json: bool) -> None:
    if path is None:
        shown = Cluster().gateway.query("settings")
    else:
        from rota.config.site_file import export_settings

        shown = export_settings(read_config_file(path)[1])
    if as_json:
        print_json(shown["values"])
    else:
        print_text(shown["yaml"].rstrip())


def read_config_file(path: str) -> tuple[bytes, "Settings"]:
    """Reads a file of settings. A bad file is a failure (status 1), and not a usage error (2)."""
    from rota.config.site_file import read_settings

    try:
        with open(path, "rb") as file:
            content = file.read(size_limits.YAML_FILE.maximum + 1)  # A byte more shows an excess.
        return content, read_settings(content, path)
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from None
    except Invalid as error:
        raise RotaError(str(error)) from None
