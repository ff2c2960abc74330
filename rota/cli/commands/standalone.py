"""Implements `rota standalone` and `rota capabilities`, which need no cluster."""

import json
import sys

from rota.cli.arguments import Parser
from rota.cli.console import print_json, print_result, writer
from rota.cli.output.hosts import capability_report
from rota.cli.output.job_details import standalone_report
from rota.client.admin import run_without_cluster as local
from rota.client.record import exit_status
from rota.model.cluster.capabilities import CAPABILITIES


def standalone(parser: Parser) -> int:
    help = "a YAML or JSON file with the job's command and options (default: standard input)"
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help=help)
    parser.switch("--json", help="print the report as JSON, and the job's output on stderr")
    arguments = parser.read(
        "rota standalone job.yaml",
        "echo '{command: make -j2, memory: 1G, time: 10m}' | rota standalone",
        usage="[--json] [FILE]",
    )
    if arguments.file == "-":
        if sys.stdin.isatty():
            parser.error("name a file that describes the job, or pipe one in")
        content, name = sys.stdin.buffer.read(), "stdin"
    else:
        with open(arguments.file, "rb") as file:
            content, name = file.read(), arguments.file

    record = local.run(content, name, writer(sys.stderr if arguments.json else sys.stdout))
    if arguments.json:
        print_json(dict(record))
    else:
        print(standalone_report(record), file=sys.stderr)
    return exit_status(record)


def capabilities(parser: Parser) -> None:
    parser.add_json_switch()
    parser.switch("--classad", help="print ClassAd lines, with HTCondor's names")
    parser.switch("--refresh", help="probe the host again, instead of using cached results")
    arguments = parser.read("rota capabilities --classad")
    if arguments.json and arguments.classad:
        parser.error("give either --json or --classad")

    found = local.capabilities(refresh=arguments.refresh)
    if arguments.classad:
        for name, value in found.items():
            shown = f"{value:.10g}" if isinstance(value, float) else json.dumps(value)
            print(f"{CAPABILITIES[name].class_ad} = {shown}")
    else:
        print_result(found, capability_report, as_json=arguments.json)
