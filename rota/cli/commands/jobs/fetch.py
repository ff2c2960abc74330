"""Implements `rota fetch`."""

import re
from pathlib import Path

from rota.cli.arguments import JOB_HELP, Parser
from rota.cli.console import note, print_json, print_text
from rota.client.cluster import Cluster
from rota.client.remote.fetch import fetch as fetch_files
from rota.model.terminal_text import printable
from rota.model.units import first_few, format_size, plural

_BACKUP = re.compile(r"(.*)\.~\d+~")


def fetch(parser: Parser) -> None:
    parser.describe("A file that is here with other content is renamed to FILE.~1~, and not lost.")
    parser.add_argument("job", metavar="JOB", help=JOB_HELP)
    parser.add_argument("--to", metavar="DIR", default=".", help="the folder to put the files in")
    parser.add_json_switch()
    arguments = parser.read("rota fetch 12", "rota fetch 12 --to run-12", usage="[OPTION...] JOB")

    cluster = Cluster()
    record, files = cluster.job(arguments.job).record(), []
    for file in fetch_files(cluster.gateway, record.id, Path(arguments.to).expanduser()):
        files.append(file)
        if file["is_new"] and not arguments.json:
            print_text(printable(file["path"]))
        if file["backup"]:
            note(f"the earlier {file['path']} is now {file['backup']}")
    if arguments.json:
        print_json(files)

    new = [file["size"] for file in files if file["is_new"]]
    if new:
        note(f"fetched {plural(len(new), 'file')} ({format_size(sum(new))})")
    else:
        note("every file is here already" if files else f"job {record.id} has left no files")
    if rewritten := sorted(
        {found[1] for file in files if (found := _BACKUP.fullmatch(file["path"]))}
    ):
        names = first_few(rewritten, 3)
        note(f"several tasks or attempts wrote {names}; the earlier versions end in .~1~ and so on")
    if "." in record.id:
        note("the tasks of an array share one folder, so this has the files of all of them")
    if record.ended_at is None:
        note(f"job {record.id} has not ended, and a task's files can be fetched once it has")
