"""Implements `rota start` and `rota stop`."""

import argparse
import os
import re
from collections.abc import Callable
from typing import Any

from rota.cli.arguments import Parser
from rota.cli.commands.cluster.config import read_config_file
from rota.cli.console import note, print_json
from rota.client.admin import ray_variables, start_plan, start_stop
from rota.client.cluster import Cluster
from rota.model.errors import Invalid, Refused
from rota.model.units import format_size, plural
from rota.protocol.cluster_folder import ClusterFolder, shared_path
from rota.protocol.options.table import flag
from rota.protocol.options.value_types import size, whole_number

_SIZES = ("cpus", "gpus", "memory")
# For each option: the modes of starting in which it has a meaning.
_MODES_OF = {
    **dict.fromkeys(_SIZES, ("local", "head", "join")),
    "config": ("local", "head", "address"),
    "dashboard": ("local",),
    "no_dashboard": ("local",),
    "submit_only": ("head", "join"),
    "ip": ("head", "join", "address"),
    "port": ("head",),
    "name": ("join",),
    "token_file": ("head", "join"),
    "autoscaling_config": ("head", "address"),
}


def start(parser: Parser) -> None:
    arguments = _read(parser)
    serves_all_users = arguments.shared and os.getuid() == 0
    takes_shared_folder = serves_all_users and ClusterFolder.find().is_personal
    cluster = Cluster(shared_path() if takes_shared_folder else ClusterFolder.find().path)
    home = cluster.gateway.home
    start_stop.localize_folder(home)
    last_mode = home.plan["mode"]
    mode = _mode(parser, arguments, default="local" if last_mode == "node" else last_mode)
    settings = None if arguments.config is None else read_config_file(arguments.config)[1]
    autoscaling = arguments.autoscaling_config
    plan = start_plan.plan_for(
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
        dashboard=False if arguments.no_dashboard else arguments.dashboard or None,
        autoscaling_config=autoscaling and os.path.abspath(autoscaling),
    )
    if arguments.no_dashboard and (arguments.dashboard or plan.is_shared):
        parser.error("--no-dashboard cannot go with --dashboard or with a shared cluster")
    earlier = {key: value for key, value in home.plan.items() if key != "is_unasked"}
    is_new = start_stop.start(home, settings, plan, arguments.token_file)
    has_options = _modes(arguments) or arguments.shared or _given(arguments)
    if not is_new and has_options and (settings is not None or plan.fields() != earlier):
        raise Refused(
            f"the cluster in {cluster.home} is running already, so these options were not used; "
            "`rota stop` it first, or use `rota config apply`"
        )
    if is_new and (kept := _inherited_options(plan.fields(), arguments)):
        note(f"as at its last start, it has {kept}")
    _report_start(cluster, is_new, as_json=arguments.json)


def _inherited_options(plan: dict[str, Any], arguments: argparse.Namespace) -> str:
    """Spells out the options that were taken over from an earlier start."""
    words = [] if plan["mode"] == "local" or _modes(arguments) else [f"--{plan['mode']}"]
    for name in _SIZES:
        if name in plan and getattr(arguments, name) is None and not arguments.submit_only:
            words.append(f"--{name} {format_size(plan[name]) if name == 'memory' else plan[name]}")
    if plan.get("dashboard") and not arguments.dashboard:
        words.append("--dashboard")
    is_set_anew = os.environ.keys() & {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"}
    if "visible_gpus" in plan and not is_set_anew:
        words.append(f'CUDA_VISIBLE_DEVICES="{plan["visible_gpus"]}"')
    return " ".join(words)


def _or_all(read: Callable[[str], int]) -> Callable[[str], object]:
    return lambda text: start_plan.ALL if text == "all" else read(text)


def _read(parser: Parser) -> argparse.Namespace:
    parser.describe("An option that you leave out keeps its value from the last start.")
    help = "a rota.yaml with the cluster's settings (default: the settings last applied)"
    parser.add_argument("--config", metavar="FILE", help=help)
    help = "the CPUs for jobs, which may be more than the machine has (default: all)"
    parser.value("--cpus", _or_all(whole_number(1, 10**6)), "N", help)
    parser.value("--gpus", _or_all(whole_number(0, 1024)), "N", "the GPUs for jobs (default: all)")
    parser.value("--memory", _or_all(_memory), "SIZE", "the memory for jobs (default: all)")
    parser.switch("--local", help="start a cluster of this machine alone, as a first start does")
    parser.switch("--shared", help="serve other users too; as root, each job runs as its submitter")
    help = "run Ray's dashboard and metrics; shared and multi-node clusters always do"
    parser.switch("--dashboard", help=help)
    parser.switch("--no-dashboard", help="undo the --dashboard of an earlier start")
    parser.switch("--head", help="start a cluster that other machines can join")
    parser.add_argument("--join", metavar="HEAD", help="join the cluster at HOST or HOST:PORT")
    help = "run on an existing Ray cluster, at this address or at auto"
    parser.add_argument("--address", metavar="RAY", help=help)
    parser.switch("--submit-only", help="run no jobs on this machine")
    parser.add_argument("--ip", help="this machine's address, if it has several")
    parser.value("--port", whole_number(1, 65535), "N", "the head's port (default: 6379)")
    parser.value("--name", _host_name, "NAME", "the name to join under (default: the host name)")
    parser.add_argument("--token-file", metavar="FILE", help="a file with the secret for joining")
    help = "the configuration file of Ray's autoscaler"
    parser.add_argument("--autoscaling-config", metavar="FILE", help=help)
    parser.add_json_switch()
    return parser.read(
        "rota start",
        "ROTA_HOME=/data/rota rota start --head --cpus 8",
        "rota start --join head01 --token-file ray-token",
    )


def _modes(arguments: argparse.Namespace) -> list[str]:
    modes = ("local", "head", "join", "address")
    return [name for name in modes if getattr(arguments, name) not in (None, False)]


def _mode(parser: Parser, arguments: argparse.Namespace, default: str) -> str:
    if len(modes := _modes(arguments)) > 1:
        parser.error("give only one of --local, --head, --join and --address")
    mode = modes[0] if modes else default
    for name in _given(arguments):
        if mode not in _MODES_OF[name]:
            needs = "needs " + " or ".join(map(flag, _MODES_OF[name]))
            parser.error(f"{flag(name)} " + (f"cannot go with --{mode}" if modes else needs))
    if arguments.submit_only and set(_SIZES) & set(_given(arguments)):
        parser.error("--submit-only cannot go with --cpus, --gpus or --memory")
    return mode


def _given(arguments: argparse.Namespace) -> list[str]:
    values = {name: getattr(arguments, name) for name in _MODES_OF}
    return [name for name, value in values.items() if value is not None and value is not False]


def _memory(text: str) -> int:
    if not 1 << 20 <= (amount := size(text)) <= 1 << 49:
        raise Invalid(f"it must be from 1M to 512T, not {text}")
    return amount


def _host_name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}", text):
        raise Invalid(f'"{text}" is not a host name')
    return text


def _report_start(cluster: Cluster, is_new: bool, *, as_json: bool) -> None:
    home, state, hosts = cluster.gateway.home, cluster.status(), cluster.hosts()
    cpus, gpus, memory = (sum(h[key] for h in hosts if h["state"] != "down") for key in _SIZES)
    has = f"{plural(cpus, 'CPU')}, {plural(gpus, 'GPU')} and {format_size(memory)} of memory"
    plan = home.plan
    if plan["mode"] == "join":
        note(f"this machine has joined {state['head']} as {state['host']}; the cluster has {has}")
    else:
        note(f"the cluster in {home.path} is {'up' if is_new else 'running already'}, with {has}")
    if plan["mode"] in ("local", "head", "join") and os.access(home.path, os.W_OK):
        _report_access(home, state)

    if state["shared"] and (starter := state["jobs_run_as"]):
        note(
            f"it is not root's, so it serves only {starter} and access.trusted_users, "
            f"whose jobs run as {starter}"
        )
    elif state["shared"]:
        note("it serves every user, and each job runs as its submitter")
    if state["shared"] and os.path.realpath(shared_path()) != os.path.realpath(home.path):
        note(f"its users must set ROTA_HOME={home.path}")
    note(*state["problems"])
    if as_json:
        print_json(state)


def _report_access(home: ClusterFolder, state: dict[str, Any]) -> None:
    """Tells the cluster's owner how to log in and add machines, and whether TLS is in use."""
    plan, variables = home.plan, ray_variables.of_running_cluster(home)
    is_on_loopback = plan.get("ip", "127.").startswith("127.")
    if plan["mode"] != "join":
        if dashboard := state["dashboard_url"]:
            token = variables["RAY_AUTH_TOKEN_PATH"]
            note(f"Ray's dashboard is at {dashboard}; log in with the token in {token}")
        note("`rota web` prints a link to rota's own page")
    if plan["mode"] == "head":
        shared = " --shared" if state["shared"] else ""
        options = f"--join {state['ray_address']} --token-file FILE{shared}"
        who = "only this machine" if is_on_loopback else "a machine"
        note(f"with a copy of {home.token}, {who} can join: rota start {options}")
    if not is_on_loopback and not ray_variables.is_encrypted(variables):
        note("traffic between machines is not encrypted; a start without RAY_USE_TLS=0 encrypts it")


def stop(parser: Parser) -> int:
    parser.switch("--kill", help="cancel the running jobs first")
    arguments = parser.read("rota stop", "rota stop --kill")

    home = ClusterFolder.find()
    start_stop.check_owner(home, "stop")
    go_on = "; the next `rota start` takes them up"
    if not home.is_running and not (arguments.kill and start_stop.has_tasks(home)):
        if os.path.isdir(home.path):
            start_stop.stop(home)  # It may have crashed and left files behind.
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
