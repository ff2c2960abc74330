"""The table of submit options.

Each entry gives a flag of `rota submit`, a `#ROTA` directive, a Python keyword, the checks of its
value, and a line of the reference. To add an option, add an entry here. If the entry names a
`field` of `JobSpec`, the value is stored there, and no other code has to pass it on.
"""

from __future__ import annotations

from rota.model.dialects import DIALECTS
from rota.model.units import SIGNAL_RECIPIENTS
from rota.protocol.options import value_types as read
from rota.protocol.options.value_types import MOST_RANKS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, Literal


class Option:
    """One submit option.

    `read` is a reader from `value_types`. `metavar` names the value in the help, and is None for a
    switch. The keywords have these meanings:

    - `field` is the path of the `JobSpec` field that holds the value.
    - `alterable` lets `rota alter` and a site's submit hook change the option. It needs a `field`.
    - `default` is the value of an option that has no `field` and is not given.
    - `repeats` lets the option be given several times. The command line then adds to the script's
      list ("add"), replaces that list ("replace"), or replaces its entries by name ("by_name").
    - `needs` lists options of which at least one must be given too.
    - `conflicts` lists options that must not be given too.
    - `instead_of` names an option that says the same thing in another way. One of the two on the
      command line overrides the other in the script, and both in one place are refused.
    - `on_client` means that the client acts on the option, so the gateway never sees it.
    - `as_bytes` means that the text reaches the job as the bytes that the user typed.
    - `interactive=False` refuses the option for an interactive job.
    - `standalone` allows the option in a job that runs with no cluster.
    - `reservation_help` makes it an option of `rota reserve` too, with this help.
    - `shown` says where the option is offered: in `--help`, only in `--help-all`, or, for one that
      only rota's own code sends, nowhere.
    """

    # This is not a dataclass, because importing `dataclasses` would slow down every command.
    def __init__(
        self,
        read: Callable[[Any], Any],
        metavar: str | None,
        help: str,
        *,
        field: str | None = None,
        alterable: bool = False,
        default: Any = None,
        repeats: Literal["add", "replace", "by_name"] | None = None,
        needs: tuple[str, ...] = (),
        conflicts: tuple[str, ...] = (),
        instead_of: str | None = None,
        on_client: bool = False,
        as_bytes: bool = False,
        interactive: bool = True,
        standalone: bool = False,
        reservation_help: str | None = None,
        shown: Literal["help", "help_all", "nowhere"] = "help",
    ) -> None:
        self.read, self.metavar, self.help = read, metavar, help
        self.field, self.alterable, self.default = field, alterable, default
        self.repeats, self.instead_of = repeats, instead_of
        self.needs, self.conflicts = needs, conflicts
        self.on_client, self.as_bytes = on_client, as_bytes
        self.interactive, self.standalone = interactive, standalone
        self.reservation_help, self.shown = reservation_help, shown


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


# fmt: off
ALL_OPTIONS = {
    "name": Option(
        read.name, "NAME", "the job's name (default: the command's name)",
        field="name", alterable=True, standalone=True, reservation_help="the reservation's name",
    ),

    "comment": Option(
        read.comment, "TEXT", "a note on the job, which every user can read",
        field="comment", alterable=True, shown="help_all",
    ),

    "notify": Option(
        read.notify_targets, "TARGET",
        "tell a mail address or one of the site's webhooks when the job ends; none tells nobody",
        field="notify", alterable=True, repeats="replace",
    ),

    # What each task holds, and its limits
    "cpus": Option(
        read.cpus, "N", "CPUs for each task, such as 4 or 0.5 (default: 1)",
        field="request.resources.cpus", alterable=True, instead_of="slots", standalone=True,
        reservation_help="CPUs on each host (default: 1)",
    ),
    "gpus": Option(
        read.gpus, "N", "GPUs for each task, or a part of one GPU, such as 0.5",
        field="request.resources.gpus", alterable=True, reservation_help="GPUs on each host",
    ),
    "gpu_type": Option(
        read.gpu_types, "TYPE", "use only GPUs with one of these in their name, such as a100,h100",
        field="request.resources.gpu_type", alterable=True,
        reservation_help="use only GPUs with one of these in their name, such as a100,h100",
    ),
    "gpu_memory": Option(
        read.memory, "SIZE", "this much of one GPU's memory; with --gpus, the least size of each",
        field="request.resources.gpu_memory", alterable=True,
        reservation_help="this much of one GPU's memory; with --gpus, the least size of each",
    ),
    "memory": Option(
        read.memory, "SIZE", "memory to reserve for each task, which is also its limit",
        field="request.resources.memory", alterable=True, standalone=True,
        reservation_help="memory on each host",
    ),
    "time": Option(
        read.time_limit, "TIME", "time limit for each task, such as 1h30m",
        field="request.time_limit", alterable=True, standalone=True,
        reservation_help="how long the reservation lasts, such as 1h30m",
    ),
    "cpu_time": Option(
        read.time_limit, "TIME", "limit on each task's CPU time",
        field="limits.cpu_time", alterable=True, standalone=True,
    ),
    "soft_time": Option(
        read.time_limit, "TIME", "send SIGUSR1 when a task has run for this long",
        field="limits.soft_time", alterable=True, standalone=True,
    ),
    "soft_cpu_time": Option(
        read.time_limit, "TIME", "send SIGXCPU when a task has used this much CPU time",
        field="limits.soft_cpu_time", alterable=True, standalone=True,
    ),
    "soft_memory": Option(
        read.memory_limit, "SIZE", "send SIGXCPU when a task uses more memory than this",
        field="limits.soft_memory", alterable=True, standalone=True,
    ),
    "signal": Option(
        read.warning_signal, "SIG@TIME", "send a signal before the time limit, such as USR1@60s",
        field="limits.signal", alterable=True, standalone=True,
    ),
    "signal_to": Option(
        read.one_of(*SIGNAL_RECIPIENTS), "|".join(SIGNAL_RECIPIENTS),
        "the processes that get the --signal (default: those with a handler for it)",
        field="limits.signal_to", needs=("signal",), shown="help_all",
    ),
    "bind": Option(
        read.switch, None, "pin each task to cores of its own",
        field="limits.bind", standalone=True,
    ),

    # Where it runs
    "queue": Option(
        read.queue_list, "QUEUE", "the queue, or a choice of queues, such as short,long@node01",
        field="request.queue", alterable=True, reservation_help="the queue to reserve in",
    ),
    "resource": Option(
        read.resource_requests, "NAME=VALUE", "a resource that the job must have",
        field="request.wants", alterable=True, repeats="by_name",
        reservation_help="a resource that the reservation must have",
    ),
    "prefer": Option(
        read.resource_requests, "NAME=VALUE", "a resource that the job should have, if it can",
        field="request.prefers", alterable=True, repeats="by_name",
    ),
    "host": Option(
        read.host_list, "HOST", "use only these hosts: a name, a pattern or an @group",
        field="request.hosts", alterable=True, repeats="replace",
        reservation_help="use only these hosts: a name, a pattern or an @group",
    ),
    "exclude_host": Option(
        read.host_list, "HOST", "do not use these hosts",
        field="request.excluded_hosts", alterable=True, repeats="add",
        reservation_help="do not use these hosts",
    ),
    "hosts": Option(
        read.whole_number(1), "N", "run on N hosts, each with the given CPUs, GPUs and memory",
        field="request.host_count", alterable=True,
        reservation_help="the number of hosts (default: 1)",
    ),
    "ranks": Option(
        read.whole_number(1, MOST_RANKS), "N",
        "hold CPUs for N processes of `rota step`, on as many hosts as they need",
        conflicts=("cpus", "pe", "slots"),
    ),
    "ranks_per_host": Option(
        read.whole_number(1, MOST_RANKS), "N", "hold CPUs for N such processes on each host",
        conflicts=("cpus", "pe", "slots"),
    ),
    "rank_cpus": Option(
        read.whole_number(1, MOST_RANKS), "N", "CPUs for each of those processes (default: 1)",
        needs=("ranks", "ranks_per_host"),
    ),
    "exclusive": Option(
        read.switch, None, "take every CPU of each host, so that no other job runs there",
        field="request.whole_hosts", conflicts=("pe", "reservation"),
    ),
    "pe": Option(
        read.pattern, "NAME", "a parallel environment, such as smp or mpi",
        field="request.parallel_environment", alterable=True,
        reservation_help="a parallel environment, which spreads --cpus over hosts",
    ),
    "slots": Option(
        read.slot_range, "N-M", "with --pe, take as many CPUs in this range as are free",
        field="request.most_slots", alterable=True, instead_of="cpus",
    ),
    "slot_memory": Option(
        read.memory, "SIZE", "memory for each CPU, in addition to --memory",
        field="request.slot_memory", alterable=True,
        reservation_help="memory for each CPU, in addition to --memory",
    ),
    "reservation": Option(
        read.whole_number(0), "ID", "run inside this advance reservation",
        field="request.reservation", alterable=True,
    ),

    # Its place in the queue
    "project": Option(
        read.name, "NAME", "the project that the job's usage is charged to",
        field="project", alterable=True,
        reservation_help="a project, for queues that admit only some projects",
    ),
    "preemptible": Option(
        read.switch, None, "also use what other projects leave idle, and go back to the queue "
        "when they need it",
        field="request.preemptible", alterable=True, conflicts=("reservation",), interactive=False,
    ),
    "priority": Option(
        read.whole_number(-1023, 1024), "N", "from -1023 to 1024; only operators may go above 0",
        field="priority", alterable=True,
    ),
    "job_share": Option(
        read.whole_number(0), "N", "the job's weight among your own jobs (default: 0)",
        field="job_share", alterable=True,
    ),
    "deadline": Option(
        read.moment, "TIME", "raise the job's priority as this time comes near",
        field="deadline", alterable=True,
    ),
    "override_tickets": Option(
        read.whole_number(0), "N", "extra tickets, which only operators may give",
        field="override_tickets", alterable=True,
    ),

    # Arrays
    "array": Option(
        read.task_range, "RANGE", "run one task for each id, such as 0-99:2,150",
        field="array", interactive=False,
    ),
    "sweep": Option(
        read.sweep, "NAME=A,B", "run one task for each combination; {NAME} is its value",
        repeats="by_name", as_bytes=True, default=(),
    ),
    "each_line": Option(
        read.text, "FILE", "run one task for each line of FILE; {line} is its line",
        on_client=True,
    ),
    "each_row": Option(
        read.text, "FILE", "run one task for each row of a CSV file; {COLUMN} is its cell",
        on_client=True,
    ),
    "table_columns": Option(
        read.whole_number(1), "N", "the first N names of the sweep are the columns of a table",
        default=0, needs=("sweep",), shown="nowhere",
    ),
    "max_running": Option(
        read.whole_number(1), "N", "run at most N tasks of the array at once",
        field="max_running", alterable=True, needs=("array",),
    ),

    # When it starts
    "after": Option(
        read.job_ids, "JOB", "start when JOB has succeeded", repeats="add", default=(),
    ),
    "after_any": Option(
        read.job_ids, "JOB", "start when JOB has ended in any way", repeats="add", default=(),
    ),
    "after_failure": Option(
        read.job_ids, "JOB", "start when JOB has ended without success", repeats="add", default=(),
    ),
    "after_start": Option(
        read.job_ids, "JOB", "start when JOB has started", repeats="add", default=(),
        shown="help_all",
    ),
    "one_at_a_time": Option(
        read.switch, None, "start when your earlier jobs of the same name have ended",
        field="one_at_a_time",
    ),
    "after_each": Option(
        read.job_ids, "JOB", "start each task when the same task of JOB has succeeded",
        repeats="add", default=(),
    ),
    "after_each_end": Option(
        read.job_ids, "JOB", "start each task when the same task of JOB has ended in any way",
        repeats="add", default=(), shown="nowhere",
    ),
    "at": Option(
        read.moment, "TIME", "do not start before this time: 22:30, 2030-01-31T22:30 or +2h",
        field="start_at", alterable=True,
        reservation_help="when it begins: 22:30, 2030-01-31T22:30 or +2h (default: now)",
    ),
    "hold": Option(
        read.switch, None, "do not start until `rota release`", default=False, interactive=False,
    ),
    "now": Option(
        read.switch, None, "start at once, or fail", default=False,
        conflicts=("hold", "at", "max_running", "after", "after_any", "after_each",
                   "after_each_end", "after_failure", "after_start", "one_at_a_time"),
    ),
    "retries": Option(
        read.whole_number(0), "N", "run a failed task again, up to N times",
        field="retries", alterable=True, interactive=False,
    ),
    "retry_memory": Option(
        read.factor, "FACTOR", "retry a task that ran out of memory with more, such as 2x",
        field="retry_memory", alterable=True, interactive=False,
    ),
    "retry_time": Option(
        read.factor, "FACTOR", "retry a task that ran out of time with more, such as 1.5x",
        field="retry_time", alterable=True, interactive=False,
    ),

    # Its environment and files
    "env": Option(
        read.variables, "NAME=VALUE", "set an environment variable for the job",
        repeats="by_name", on_client=True, standalone=True,
    ),
    "send_env": Option(
        read.switch, None, "give a job on a remote cluster this machine's environment",
        on_client=True, shown="help_all",
    ),
    "remote_cwd": Option(
        read.text, "DIR", "run in this folder of a remote cluster, and send it no files",
        on_client=True, conflicts=("cwd", "snapshot"), shown="help_all",
    ),
    "cwd": Option(
        read.text, "DIR", "the folder to run in (default: the current folder)",
        on_client=True, standalone=True,
    ),
    "stdout": Option(
        read.text, "FILE", "append output to FILE, which may contain {job}, {task} or a sweep name",
        as_bytes=True, interactive=False, standalone=True,
    ),
    "stderr": Option(
        read.text, "FILE", "append errors to FILE (default: the same file as the output)",
        as_bytes=True, interactive=False, standalone=True,
    ),
    "snapshot": Option(
        read.switch, None, "run in a copy of the folder as it is now", on_client=True,
    ),
    "directives": Option(
        read.one_of(*DIALECTS.values()), "|".join(DIALECTS.values()),
        "whose lines to read, if the script has several schedulers' (default: the first)",
        on_client=True, conflicts=("ignore_other_directives",), shown="help_all",
    ),
    "ignore_other_directives": Option(
        read.switch, None, "read only the #ROTA and #$ lines of the script",
        on_client=True, standalone=True,
    ),

    # The kinds of job
    "ray": Option(
        read.switch, None, "start a Ray cluster for this job alone",
        conflicts=("java", "vm", "container", "each_host"),
    ),
    "runtime_env": Option(
        read.path_or_mapping, "FILE|JSON", "a Ray runtime environment for the --ray job",
        needs=("ray",), on_client=True,
    ),
    "stage_in": Option(
        read.paths, "PATH|URL", "copy this to a scratch folder on the host, and run there",
        repeats="add", as_bytes=True, default=(),
    ),
    "stage_out": Option(
        read.paths, "PATH", "copy this back from the scratch folder when the task ends",
        repeats="add", as_bytes=True, default=(),
    ),
    "encrypt": Option(
        read.paths, "PATTERN", "encrypt the staged files that match PATTERN on their way",
        repeats="add", as_bytes=True, default=(), needs=("stage_in", "stage_out"),
    ),
    "each_host": Option(
        read.switch, None, "run the command once on every host, as torchrun expects",
        default=False, interactive=False,
    ),
    "checkpoint": Option(
        read.name, "NAME", "save and restart the job with this checkpoint environment",
        interactive=False,
    ),
    "defer": Option(
        read.moment, "TIME", "start exactly at this time; if that fails, hold the job",
        conflicts=("at", "now"), standalone=True,
    ),
    "defer_window": Option(
        read.time_limit, "TIME", "how late a --defer job may start (default: 1s)",
        default=1.0, needs=("defer",), standalone=True, shown="help_all",
    ),
    "defer_lead": Option(
        read.time_limit, "TIME", "how early a --defer job gets its host (default: 1m)",
        default=60.0, needs=("defer",), shown="help_all",
    ),
    "container": Option(
        read.text, "IMAGE", "run the command in a container", as_bytes=True, shown="help_all",
    ),
    "java": Option(
        read.switch, None, "the command is a Java class or jar",
        conflicts=("container",), standalone=True, shown="help_all",
    ),
    "class_path": Option(
        read.search_path, "PATH", "the class path of a --java job",
        repeats="add", as_bytes=True, default=(), needs=("java",), standalone=True,
        shown="help_all",
    ),
    "vm": Option(
        read.one_of("disk", "kernel"), "disk|kernel", "the command is a file to boot in QEMU",
        conflicts=("java", "container", "each_host"), standalone=True, shown="help_all",
    ),
    "tool": Option(
        read.text, "LINE", "run the shell line LINE beside the job; $ROTA_JOB_PID is the job's pid",
        as_bytes=True, standalone=True, shown="help_all",
    ),
    "tool_first": Option(
        read.switch, None, "keep the job stopped until the --tool sends it SIGCONT",
        default=False, needs=("tool",), standalone=True, shown="help_all",
    ),
}
# fmt: on

# These are the options that users can give to a job, to `rota alter` and to `rota reserve`.
OPTIONS = {name: option for name, option in ALL_OPTIONS.items() if option.shown != "nowhere"}
ALTER_OPTIONS = {name: option for name, option in OPTIONS.items() if option.alterable}
RESERVATION_OPTIONS = {name: option for name, option in OPTIONS.items() if option.reservation_help}
