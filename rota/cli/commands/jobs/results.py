"""Implements `rota results`."""

import json
from typing import Any

from rota.cli.arguments import Parser
from rota.cli.console import note, print_result
from rota.cli.output.results import result_csv, result_table
from rota.client.cluster import Cluster
from rota.client.job import Job
from rota.client.record import ENDED, Fields
from rota.model.units import plural


def results(parser: Parser) -> None:
    parser.add_job()
    parser.switch("--wait", help="wait for the job to end first")
    parser.switch("--csv", help="print the result as CSV")
    parser.add_json_switch()
    parser.describe(
        "A task's result is the last JSON object that it printed, or else its last line."
    )
    examples = "rota results 12", "rota results 12 --wait --csv > results.csv"
    arguments = parser.read(*examples, usage="[OPTION...] JOB")
    if arguments.csv and arguments.json:
        parser.error("give either --csv or --json")

    found = Job(Cluster(), arguments.job).results(wait=arguments.wait)
    tasks: list[Fields] = [task | {"result": _as_json_value(task.result)} for task in found]
    print_result(tasks, result_csv if arguments.csv else result_table, as_json=arguments.json)
    if unfinished := sum(task.state not in (*ENDED, "error") for task in found):
        note(f"{plural(unfinished, 'task')} of {len(found):,} still to end; --wait waits for all")


def _as_json_value(result: object) -> Any:
    """A function can return anything. What JSON cannot hold is shown as Python prints it."""
    try:
        return json.loads(json.dumps(result, default=str), parse_constant=str)
    except (TypeError, ValueError):
        return str(result)
