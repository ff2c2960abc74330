"""`rota status`, `doctor` and `config`."""

from __future__ import annotations

from rota.cli.arguments import Parser
from rota.cli.console import note, print_json, print_result, print_text
from rota.cli.output.cluster import status_description
from rota.client.cluster import Cluster
from rota.model import size_limits
from rota.model.errors import Invalid, RotaError, Unreachable

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.model.settings.site import Settings

_DEFAULT_CONFIG = "rota.yaml"


def status(parser: Parser) -> int:
    parser.offer_json()
    arguments = parser.read("rota status", "rota status --json")
    cluster = Cluster()
    try:
        state = cluster.status()
    except Unreachable as error:
        if arguments.json:
            addresses = dict.fromkeys(("ray_address", "dashboard_url", "metrics_url", "web_url"))
            print_json({"healthy": False, "error": str(error), **addresses, "processes": []})
        raise

    print_result(state, status_description, as_json=arguments.json)
    return 0 if state["healthy"] else 1


def doctor(parser: Parser) -> int:
    from rota.cli.output.tables import table
    from rota.client.admin.doctor import check

    parser.offer_json()
    arguments = parser.read("rota doctor")
    findings = list(check(Cluster()))
    if arguments.json:
        print_json([each._asdict() for each in findings])
    else:
        lines = []
        for each in findings:
            lines += [each[:3], ("", "", f"to mend: {each.remedy}")][: 1 + bool(each.remedy)]
        print_text(table(("RESULT", "OF", "FINDING"), lines))
    return int(any(each.level == "failure" for each in findings))


def config(parser: Parser) -> None:
    parser.add_argument(
        "action",
        choices=("check", "apply", "show", "schema"),
        help="check FILE, which needs no cluster; apply it live; show it, or the cluster's policy; "
        "print a JSON Schema, for editors",
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help=f"({_DEFAULT_CONFIG})")
    parser.offer_json()
    arguments = parser.read(
        "rota config check rota.yaml",
        "rota config show",
        "rota config schema > rota.schema.json",
        usage="check|apply|show [FILE] | schema",
    )
    if arguments.action == "schema":
        if arguments.file is not None:
            parser.error("schema takes no FILE")
        _schema()
        return
    if arguments.action == "show":
        _show(arguments.file, arguments.json)
        return

    path = arguments.file or _DEFAULT_CONFIG
    content, _ = checked_config(path)
    if arguments.action == "apply":
        for text in Cluster().gateway.tell("apply", content, file=path)["notes"]:
            note(text)
    note(f"{path} is {'valid' if arguments.action == 'check' else 'in force'}")
    if arguments.json:
        print_json({"file": path, "valid": True, "applied": arguments.action == "apply"})


def _schema() -> None:
    import json

    from rota.config.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2))


def _show(path: str | None, as_json: bool) -> None:
    if path is None:
        shown = Cluster().gateway.ask("settings")
    else:
        from rota.config.site_file import present

        shown = present(checked_config(path)[1])
    if as_json:
        print_json(shown["values"])
    else:
        print_text(shown["yaml"].rstrip())


def checked_config(path: str) -> tuple[bytes, Settings]:
    """A bad file is a failure, with exit status 1, and not a wrong use of the command."""
    from rota.config.site_file import read_settings

    try:
        with open(path, "rb") as file:
            content = file.read(size_limits.YAML_FILE.most + 1)  # enough to be refused as too large
        return content, read_settings(content, path)
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from None
    except Invalid as error:
        raise RotaError(str(error)) from None
