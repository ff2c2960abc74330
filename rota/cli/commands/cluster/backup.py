"""Implements `rota backup` and `rota restore`."""

from rota.cli.arguments import Parser
from rota.cli.console import note, print_json
from rota.client.admin import start_stop
from rota.model.units import format_moment, format_size, plural
from rota.protocol.cluster_folder import ClusterFolder


def backup(parser: Parser) -> None:
    parser.describe("The cluster does not have to be stopped for this.")
    parser.add_argument("file", metavar="FILE", help="the backup to write or to replace")
    parser.switch("--accept-changes", help="back up the store even if rows fail their checksums")
    parser.add_json_switch()
    arguments = parser.read("rota backup /backups/rota.zip", usage="FILE")
    home = ClusterFolder.find()
    made = start_stop.back_up(home, arguments.file, accept_changes=arguments.accept_changes)
    note(
        f"wrote {arguments.file} ({format_size(made['bytes'])}), with "
        f"{plural(made['jobs'], 'job')}; it has their environments, so keep it private"
    )
    if arguments.json:
        print_json(made)


def restore(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file that `rota backup` has written")
    parser.switch("--replace", help="if the cluster already has a store, move that aside")
    parser.add_json_switch()
    arguments = parser.read("rota restore /backups/rota.zip", usage="FILE [--replace]")

    done = start_stop.restore(ClusterFolder.find(), arguments.file, replace=arguments.replace)
    when = format_moment(done["made_at"])
    note(f"{done['home']} now has the cluster of {done['head']} as of {when}")
    if done["set_aside"]:
        note(f"what was there is in {done['set_aside']}")
    if done["held"]:
        jobs = plural(len(done["held"]), "job")
        note(f"queued tasks may have run since, so they are held ({jobs}); `rota release` them")
    if done["running"]:
        jobs = plural(len(done["running"]), "job")
        note(f"tasks that were running ({jobs}) continue if they still run, or else go to error")
    note(f"later jobs are unknown, and are killed if they run; new ids begin at {done['next_id']}")
    note("`rota start` starts it")
    if arguments.json:
        print_json(done)
