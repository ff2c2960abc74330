"""`rota start`, `stop`, `status` and `config`."""

from __future__ import annotations

import os

from rota.cli.console import note, print_json, print_text
from rota.cli.parsing import Parser
from rota.client.cluster import Cluster
from rota.client.options import size, whole_number
from rota.model.errors import Invalid, Refused, RotaError, Unreachable
from rota.model.units import format_size, plural
from rota.views.cluster import status_description

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.model.settings import Settings

_DEFAULT_CONFIG = "rota.yaml"
_LARGEST_CONFIG = 8 << 20


def start(parser: Parser) -> None:
    from rota.client import lifecycle

    parser.add_argument("--config", metavar="FILE", help="the site's policy (as last applied)")
    parser.value("--cpus", whole_number(1, 10**6), "N", "CPUs for jobs; may exceed the real count")
    parser.value("--gpus", whole_number(0, 1024), "N", "GPUs for jobs (all)")
    parser.value("--memory", _memory, "SIZE", "memory for jobs (all)")
    parser.offer_json()
    arguments = parser.read("rota start", "ROTA_HOME=/data/rota rota start --cpus 8")

    sizes = {name: getattr(arguments, name) for name in ("cpus", "gpus", "memory")}
    settings = None if arguments.config is None else checked_config(arguments.config)[1]
    cluster = Cluster()
    home = cluster.gateway.home
    is_new = lifecycle.start(home, settings, sizes)
    if not is_new and (settings is not None or any(each is not None for each in sizes.values())):
        raise Refused(
            f"the cluster in {cluster.home} is running already, so these options were not used; "
            "`rota stop` it first, or use `rota config apply`"
        )

    state, hosts = cluster.status(), cluster.hosts()
    cpus, gpus, memory = (
        sum(host[key] for host in hosts if host["state"] != "down") for key in sizes
    )
    has = f"{plural(cpus, 'CPU')}, {plural(gpus, 'GPU')} and {format_size(memory)} of memory"
    note(f"the cluster in {cluster.home} is {'up' if is_new else 'running already'}, with {has}")
    note(f"Ray's dashboard is at {state['dashboard_url']}; its token is in {home.token}")
    if arguments.json:
        print_json(state)


def _memory(text: str) -> int:
    if not 1 << 20 <= (amount := size(text)) <= 1 << 49:
        raise Invalid(f"it must be from 1M to 512T, not {text}")
    return amount


def stop(parser: Parser) -> int:
    from rota.client import lifecycle

    parser.switch("--kill", help="cancel the running jobs first")
    arguments = parser.read("rota stop", "rota stop --kill")

    home = Cluster().gateway.home
    go_on = "; the next `rota start` takes them up"
    if not home.is_running and not (arguments.kill and lifecycle.has_tasks(home)):
        if os.path.isdir(home.path):
            lifecycle.stop(home)  # it may have died, and left files behind
        still = f", but some of its jobs are{go_on}" if lifecycle.has_tasks(home) else ""
        note(f"the cluster in {home.path} is not running{still}")
        return 0

    running = lifecycle.stop(home, kill=arguments.kill)
    note(f"the cluster in {home.path} has stopped")
    if running is None:
        note(f"its scheduler did not answer, so any running jobs go on{go_on}")
    elif running:
        note(f"running jobs go on ({plural(running, 'task')}){go_on}")
    return 1 if arguments.kill and running != 0 else 0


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

    if arguments.json:
        print_json(state)
    else:
        print_text(status_description(state))
    return 0 if state["healthy"] else 1


def config(parser: Parser) -> None:
    parser.add_argument(
        "action",
        choices=("check", "apply", "show"),
        help="check FILE, which needs no cluster; apply it live; show it, or the cluster's policy",
    )
    parser.add_argument("file", nargs="?", metavar="FILE", help=f"({_DEFAULT_CONFIG})")
    parser.offer_json()
    arguments = parser.read(
        "rota config check rota.yaml", "rota config show", usage="check|apply|show [FILE]"
    )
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


def _show(path: str | None, as_json: bool) -> None:
    if path is None:
        shown = Cluster().gateway.ask("settings")
    else:
        from rota.config.site import present

        shown = present(checked_config(path)[1])
    if as_json:
        print_json(shown["values"])
    else:
        print_text(shown["yaml"].rstrip())


def checked_config(path: str) -> tuple[bytes, Settings]:
    """A bad file is a failure, with exit status 1, and not a wrong use of the command."""
    from rota.config.site import read_settings

    try:
        with open(path, "rb") as file:
            content = file.read(_LARGEST_CONFIG + 1)
        if len(content) > _LARGEST_CONFIG:
            raise Invalid(
                f"{path} is over the {format_size(_LARGEST_CONFIG)} that a config may have"
            )
        return content, read_settings(content, path)
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from None
    except Invalid as error:
        raise RotaError(str(error)) from None
