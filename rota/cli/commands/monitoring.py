"""Implements `rota top`, `rota web`, `rota report` and `rota events`."""

import json
import sys
import time
from importlib.util import find_spec
from typing import Any

from rota.cli.arguments import Parser
from rota.cli.commands.cluster.token import web_url
from rota.cli.console import note, print_json
from rota.client.accounting_filters import read_past_time
from rota.client.cluster import Cluster
from rota.model.errors import RotaError
from rota.model.units import format_moment


def top(parser: Parser) -> None:
    parser.read("rota top")
    if find_spec("textual") is None:
        raise RotaError("this needs textual: pip install 'rota[top]'")
    if not sys.stdout.isatty():
        raise RotaError("this needs a terminal; `rota jobs` prints a table")
    from rota.cli.top.app import Top

    Top(Cluster()).run()


def web(parser: Parser) -> None:
    parser.switch("--read-only", help="print a link with which the page changes nothing")
    parser.add_json_switch()
    arguments = parser.read("rota web --read-only", 'xdg-open "$(rota web)"')
    cluster = Cluster()
    answer = cluster.start_if_personal().query("token")
    link = f"{web_url(cluster, answer)}/?key={answer['key' if arguments.read_only else 'page_key']}"
    if arguments.json:
        print_json({"url": link})
        return
    print(link)
    if arguments.read_only:
        note("whoever has this link sees what you can; `rota token --revoke` ends that")
    else:
        note("whoever has this link acts as you on the page; to share it, add --read-only")


def report(parser: Parser) -> None:
    parser.add_argument("--out", metavar="FILE", required=True, help="the HTML file to write")
    when = "as a date or as how long ago"
    parser.value("--since", read_past_time, "TIME", f"the start, {when} (default: 7d)")
    parser.value("--until", read_past_time, "TIME", f"the end, {when} (default: now)")
    parser.set_defaults(since=read_past_time("7d"))
    arguments = parser.read("rota report --out march.html --since 2030-03-01 --until 2030-04-01")
    now = time.time()
    is_past = arguments.until is not None and arguments.until < now
    since, until = max(arguments.since, 0.0), arguments.until if is_past else now
    if until - since < 1:
        parser.error("--since must be before --until, and in the past")

    parts = ["usage", "use", "waits", "timeline", "efficiency"]
    end = until if is_past else None
    view = Cluster().gateway.query("dashboard", parts=parts, since=since, until=end)
    zone = time.strftime("%Z", time.localtime(until))
    title = f"rota, from {format_moment(since)} to {format_moment(until)} {zone}"
    period = f"--since '{format_moment(since)}' --until '{format_moment(until)}'"
    view |= {"title": title, "is_past": is_past, "period": period}
    write_page(arguments.out, "report", view)


def write_page(path: str, name: str, view: dict[str, Any]) -> None:
    from rota.web import render

    text = render.page(name, view)
    with open(path, "w", encoding="utf-8", errors="replace") as file:
        file.write(text)
    note(f"wrote {path}")


def events(parser: Parser) -> None:
    parser.switch("-f", "--follow", help="print new changes as they happen, instead of past ones")
    parser.switch("--audit", help="print only the audit records, which say who did what")
    parser.switch("--json", help="print JSON lines, which is also the default")
    examples = "rota events -f | jq 'select(.state == \"failed\")'", "rota events --audit"
    arguments = parser.read(*examples)
    for event in Cluster().events(follow=arguments.follow, audit=arguments.audit):
        print(json.dumps(event), flush=arguments.follow)
