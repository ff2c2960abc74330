"""Implements the commands that change jobs, such as `rota cancel`, `hold` and `alter`."""

from argparse import Namespace
from functools import partial

from rota.cli.arguments import JOBS_USAGE, Parser, job_options, selectors
from rota.cli.console import note, print_json
from rota.client.cluster import Cluster
from rota.client.record import Fields
from rota.model.units import SIGNAL_RECIPIENTS, parse_signal, plural

_MOST_NAMED = 8


def cancel(parser: Parser) -> int:
    examples = "rota cancel 12 13.5-9", "rota cancel --mine --state pending"
    return _control(parser, "cancel", "cancelled", *examples)


def hold(parser: Parser) -> int:
    return _control(parser, "hold", "held", "rota hold 12")


def release(parser: Parser) -> int:
    return _control(parser, "release", "released", "rota release 12", "rota release --state held")


def suspend(parser: Parser) -> int:
    return _control(parser, "suspend", "suspended", "rota suspend 12")


def resume(parser: Parser) -> int:
    return _control(parser, "resume", "resumed", "rota resume 12")


def signal(parser: Parser) -> int:
    read_signal = partial(parse_signal, must_be_catchable=False)
    parser.value("signal", read_signal, "SIGNAL", "a name or a number, such as USR1")
    who = "the processes with a handler for it (default), the command alone, steps' ranks, or all"
    parser.add_argument("--to", choices=SIGNAL_RECIPIENTS, default="handlers", help=who)
    parser.add_selectors(by_task=True)
    parser.add_json_switch()
    arguments = parser.read("rota signal USR1 12", usage=f"SIGNAL {JOBS_USAGE}")
    if arguments.to == "handlers" and arguments.signal.name in ("SIGKILL", "SIGSTOP"):
        parser.error(f"no process can handle {arguments.signal.name}; say who gets it with --to")
    which = {"select": selectors(arguments, required=True), "to": arguments.to}
    answer = Cluster().gateway.change("signal", b"", signal=int(arguments.signal), **which)
    return _report(answer, "signalled", arguments)


def requeue(parser: Parser) -> int:
    from rota.client.jobs.requeue import requeue as requeue_jobs

    adds_state: Fields = {"action": "append_const", "dest": "states", "default": []}
    parser.add_argument("--failed", const="failed", help="only the tasks that failed", **adds_state)
    parser.switch("--new-script", help="if the script has been edited, run it as it is now")
    parser.switch("--old-script", help="if the script has been edited, run the submitted copy")
    arguments = _read(parser, "rota requeue 12", "rota requeue 13 --failed --new-script")
    if arguments.new_script and arguments.old_script:
        parser.error("give either --new-script or --old-script")
    script = None
    if arguments.new_script or arguments.old_script:
        script = "new" if arguments.new_script else "old"
    answer = requeue_jobs(Cluster().gateway, selectors(arguments, required=True), script)
    return _report(answer, "requeued", arguments)


def alter(parser: Parser) -> int:
    from rota.client.jobs.alter import OPTIONS_OF_ALTER, request_fields

    parser.add_selectors(name_flag="--named")
    parser.add_job_options(OPTIONS_OF_ALTER)
    parser.switch("--no-dependencies", help="remove the dependencies of every kind not given here")
    parser.switch("--first", help="put the job ahead of its owner's other jobs")
    parser.switch(
        "--running-too", help="apply --time to running tasks; only operators may raise it"
    )
    parser.add_json_switch()
    parser.describe("With a job id or --named, --name renames the job. Otherwise it selects jobs.")
    parser.describe(
        "--after and the like replace the dependencies of their kind; none removes them."
    )
    examples = "rota alter 12 --time 4h --after 10,11", "rota alter --name 'train*' --cpus 2"
    arguments = parser.read(*examples, usage=JOBS_USAGE)
    options = job_options(arguments)
    if "name" in options and not arguments.jobs and not arguments.names:
        arguments.names = [options.pop("name")]
    gateway, select = Cluster().gateway, selectors(arguments, required=True)
    fields = request_fields(options, no_dependencies=arguments.no_dependencies)
    fields |= {"select": select, "first": arguments.first, "running_too": arguments.running_too}
    answer = gateway.change("alter", b"", **fields)
    if not arguments.jobs:
        answer["notes"], answer["unaffected"] = answer["notes"] + answer["unaffected"], []
    return _report(answer, "altered", arguments)


def _read(parser: Parser, *examples: str) -> Namespace:
    parser.add_selectors(by_task=True)
    parser.add_json_switch()
    return parser.read(*examples, usage=JOBS_USAGE)


def _control(parser: Parser, action: str, done: str, *examples: str) -> int:
    arguments = _read(parser, *examples)
    answer = Cluster().gateway.change(action, select=selectors(arguments, required=True))
    return _report(answer, done, arguments)


def _report(answer: Fields, done: str, arguments: Namespace) -> int:
    """A job that was not affected is a failure if it was named by its id, but not if selected."""
    changed, notes = answer["changed"], answer["notes"]
    problems = answer["problems"] + answer["left_out"]
    if arguments.jobs:
        problems += answer["unaffected"]
    elif not changed:
        notes += answer["unaffected"]
    if arguments.json:
        print_json({"changed": changed, "problems": problems})
    elif changed:
        is_few, tasks = len(changed) <= _MOST_NAMED, sum(changed.values())
        jobs = f"job {', '.join(changed)}" if is_few else plural(len(changed), "job")
        count = f" ({plural(tasks, 'task')})" if done != "altered" and tasks > len(changed) else ""
        note(f"{done} {jobs}{count}")
    if not changed:
        reason = "" if problems or notes else _why_nothing_matched(arguments, done)
        note(f"nothing was {done}{reason}")
    note(*notes[:_MOST_NAMED], *problems)
    if len(notes) > _MOST_NAMED:
        note(f"and {len(notes) - _MOST_NAMED:,} more like that")
    return 1 if problems or not changed else 0


def _why_nothing_matched(arguments: Namespace, done: str) -> str:
    if arguments.states:
        return f": no such job has a task that is {' or '.join(arguments.states)}"
    hint = "; --state can select ended ones" if done in ("requeued", "altered") else ""
    return f": no unfinished job matches{hint}"
