"""`rota start` and `rota stop`."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any

from rota.cli.arguments import Parser
from rota.cli.commands.status import checked_config
from rota.cli.console import note, print_json
from rota.client.admin import start_stop
from rota.client.cluster import Cluster
from rota.model.errors import Invalid, Refused, RotaError
from rota.model.units import format_size, plural
from rota.protocol.cluster_folder import Home, shared_path
from rota.protocol.options.value_types import size, whole_number

_SIZES = ("cpus", "gpus", "memory")
# The ways to start with which each of the other options has a meaning.
_APPLIES = {
    **dict.fromkeys(_SIZES, ("local", "head", "join")),
    "config": ("local", "head", "address"),
    "submit_only": ("head", "join"),
    "ip": ("head", "join", "address"),
    "port": ("head",),
    "name": ("join",),
    "token_file": ("head", "join"),
    "autoscaling_config": ("head", "address"),
}
_LONGEST_TOKEN = 4096


def start(parser: Parser) -> None:
    arguments = _read(parser)
    is_roots = arguments.shared and os.getuid() == 0
    cluster = Cluster(shared_path() if is_roots and Home.find().is_personal else None)
    home = cluster.gateway.home
    start_stop.settle(home)
    mode = _mode(parser, arguments, start_stop.usual_mode(home))
    settings = None if arguments.config is None else checked_config(arguments.config)[1]
    plan = start_stop.plan_for(
        home,
        mode,
        address=arguments.join or arguments.address,
        ip=arguments.ip,
        port=arguments.port,
        name=arguments.name,
        cpus=0 if arguments.submit_only else arguments.cpus,
        gpus=0 if arguments.submit_only else arguments.gpus,
        memory=arguments.memory,
        is_shared=arguments.shared,
        autoscaling_config=arguments.autoscaling_config
        and os.path.abspath(arguments.autoscaling_config),
    )
    earlier = {key: value for key, value in home.plan.items() if key != "is_unasked"}
    is_new = start_stop.start(home, settings, plan, _token(arguments.token_file))
    is_bare = not _modes(arguments) and not arguments.shared and not _given(arguments)
    if not is_new and not is_bare and (settings is not None or plan.fields() != earlier):
        raise Refused(
            f"the cluster in {cluster.home} is running already, so these options were not used; "
            "`rota stop` it first, or use `rota config apply`"
        )
    if is_new and (kept := _kept(plan.fields(), arguments)):
        note(f"as at its last start, it has {kept}")
    _tell(cluster, is_new, as_json=arguments.json)


def _kept(plan: dict[str, Any], arguments: argparse.Namespace) -> str:
    """The options that hold from an earlier start."""
    words = [] if plan["mode"] == "local" or _modes(arguments) else [f"--{plan['mode']}"]
    for name in _SIZES:
        if name in plan and getattr(arguments, name) is None and not arguments.submit_only:
            words.append(f"--{name} {format_size(plan[name]) if name == 'memory' else plan[name]}")
    if "visible_gpus" in plan and "CUDA_VISIBLE_DEVICES" not in os.environ:
        words.append(f'CUDA_VISIBLE_DEVICES="{plan["visible_gpus"]}"')
    return " ".join(words)


def _or_all(read: Callable[[str], int]) -> Callable[[str], object]:
    return lambda text: start_stop.ALL if text == "all" else read(text)


def _read(parser: Parser) -> argparse.Namespace:
    parser.description = f"{parser.description}\nWhat is not given is as at the last start."
    parser.add_argument("--config", metavar="FILE", help="the site's policy (as last applied)")
    cpus = "CPUs for jobs, or all; may exceed the real count (all)"
    parser.value("--cpus", _or_all(whole_number(1, 10**6)), "N", cpus)
    parser.value("--gpus", _or_all(whole_number(0, 1024)), "N", "GPUs for jobs, or all (all)")
    parser.value("--memory", _or_all(_memory), "SIZE", "memory for jobs, or all (all)")
    parser.switch("--local", help="start a cluster of this machine alone, as is the first default")
    parser.switch("--shared", help="serve other users too; as root, each job runs as its submitter")
    parser.switch("--head", help="start a cluster that other machines can join")
    parser.add_argument("--join", metavar="HEAD", help="add this machine to one: HOST or HOST:PORT")
    parser.add_argument("--address", metavar="RAY", help="use a running Ray: its address, or auto")
    parser.switch("--submit-only", help="run no jobs on this machine")
    parser.add_argument("--ip", help="this machine's address, if it has several")
    parser.value("--port", whole_number(1, 65535), "N", "the head's port (6379)")
    parser.value("--name", _host_name, "NAME", "what to call a host that joins (its host name)")
    parser.add_argument("--token-file", metavar="FILE", help="the cluster's secret, for joining")
    parser.add_argument("--autoscaling-config", metavar="FILE", help="that of Ray's autoscaler")
    parser.offer_json()
    return parser.read(
        "rota start",
        "ROTA_HOME=/data/rota rota start --head --cpus 8",
        "rota start --join head01 --token-file ray-token",
    )


def _modes(arguments: argparse.Namespace) -> list[str]:
    modes = ("local", "head", "join", "address")
    return [name for name in modes if getattr(arguments, name) not in (None, False)]


def _mode(parser: Parser, arguments: argparse.Namespace, usual: str) -> str:
    if len(modes := _modes(arguments)) > 1:
        parser.error("give only one of --local, --head, --join and --address")
    mode = modes[0] if modes else usual
    for name in _given(arguments):
        if mode not in (own := _APPLIES[name]):
            needs = f"needs {' or '.join(f'--{each}' for each in own)}"
            parser.error(
                f"--{name.replace('_', '-')} {f'cannot go with --{mode}' if modes else needs}"
            )
    if arguments.submit_only and set(_SIZES) & set(_given(arguments)):
        parser.error("--submit-only cannot go with --cpus, --gpus or --memory")
    return mode


def _given(arguments: argparse.Namespace) -> list[str]:
    values = {name: getattr(arguments, name) for name in _APPLIES}
    return [name for name, value in values.items() if value is not None and value is not False]


def _memory(text: str) -> int:
    if not 1 << 20 <= (amount := size(text)) <= 1 << 49:
        raise Invalid(f"it must be from 1M to 512T, not {text}")
    return amount


def _host_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", text):
        raise Invalid(f'"{text}" is not a host name')
    return text


def _token(path: str | None) -> bytes | None:
    if path is None:
        return None
    try:
        with open(path, "rb") as file:
            token = file.read(_LONGEST_TOKEN).strip()
    except OSError as error:
        raise RotaError(f"cannot read {path}: {error.strerror}") from None
    if not token.isascii() or len(token.split()) != 1:
        raise RotaError(f"{path} does not hold a token, which is one word")
    return token


def _tell(cluster: Cluster, is_new: bool, *, as_json: bool) -> None:
    home, state, hosts = cluster.gateway.home, cluster.status(), cluster.hosts()
    cpus, gpus, memory = (sum(h[key] for h in hosts if h["state"] != "down") for key in _SIZES)
    has = f"{plural(cpus, 'CPU')}, {plural(gpus, 'GPU')} and {format_size(memory)} of memory"
    plan = home.plan
    if plan["mode"] == "join":
        note(f"this machine has joined {state['head']} as {state['host']}; the cluster has {has}")
    else:
        note(f"the cluster in {home.path} is {'up' if is_new else 'running already'}, with {has}")
    if plan["mode"] in ("local", "head"):
        note(
            f"Ray's dashboard is at {state['dashboard_url']}; log in with the token in {home.token}"
        )
        note("`rota web` prints a link to rota's own page")
    if plan["mode"] == "head":
        options = f"--join {state['ray_address']} --token-file FILE" + " --shared" * state["shared"]
        who = "only this machine" if plan["ip"].startswith("127.") else "a machine"
        note(f"with a copy of the token, {who} can join: rota start {options}")

    if state["shared"] and state["jobs_run_as"]:
        starter = state["jobs_run_as"]
        note(
            f"it is not root's, so it serves only {starter} and access.trusted_users, "
            f"whose jobs run as {starter}"
        )
    elif state["shared"]:
        note("it serves every user, and each job runs as its submitter")
    if state["shared"] and os.path.realpath(shared_path()) != os.path.realpath(home.path):
        note(f"its users must set ROTA_HOME={home.path}")
    for problem in state["problems"]:
        note(problem)
    if as_json:
        print_json(state)


def stop(parser: Parser) -> int:
    parser.switch("--kill", help="cancel the running jobs first")
    arguments = parser.read("rota stop", "rota stop --kill")

    home = Cluster().gateway.home
    start_stop.check_starter(home, "stop")
    go_on = "; the next `rota start` takes them up"
    if not home.is_running and not (arguments.kill and start_stop.has_tasks(home)):
        if os.path.isdir(home.path):
            start_stop.stop(home)  # it may have died, and left files behind
        still = f", but some of its jobs are{go_on}" if start_stop.has_tasks(home) else ""
        note(f"the cluster in {home.path} is not running{still}")
        return 0

    running = start_stop.stop(home, kill=arguments.kill)
    if home.is_member:
        note("this machine has left the cluster")
        go_on = "; unless it joins again within scheduler.host_grace, they count as lost"
    else:
        note(f"the cluster in {home.path} has stopped")
    if running is None:
        note(f"its scheduler did not answer, so any running jobs go on{go_on}")
    elif running:
        note(f"running jobs go on ({plural(running, 'task')}){go_on}")
    return 1 if arguments.kill and running != 0 else 0
