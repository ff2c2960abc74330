"""Formats the text tables of `qstat`: the plain listing, `-f` and `-g c`."""

from collections.abc import Iterator

from rota.dialects.gridengine import Fields
from rota.dialects.gridengine.output import job_details, queue_instances
from rota.dialects.gridengine.output.formats import clock_time, timestamp
from rota.dialects.gridengine.output.qstat_rows import Row

_PLAIN_ROW = "%7d %.5f %-10.10s %-12.12s %-5s %s %-30.30s %5s %s"
_PENDING_BANNER = f"\n{'#' * 76}\n{' - PENDING JOBS' * 5}\n{'#' * 76}"


class Layout:
    """Formats rows with the columns that the options of `qstat` ask for."""

    def __init__(self, options: dict[str, str]) -> None:
        self._extended = "ext" in options
        self._urgency = "urg" in options
        self._priority = "pri" in options
        self._has_requests = "r" in options
        self._is_under_queue = "f" in options  # The row then does not name its queue.
        self._shows_slots = "t" not in options.get("g", "") and "t" not in options
        self._is_plain = self._shows_slots and options.keys().isdisjoint(("ext", "urg", "pri", "r"))

    def listing(self, rows: list[Row]) -> list[str]:
        """Returns the heading and the rows. With the usual columns, a row takes only one step."""
        if not self._is_plain:
            return [self.heading(), *(line for row in rows for line in self.lines(row))]
        return [self.heading()] + [
            _PLAIN_ROW % (
                row.job["id"], row.priority["prior"], row.name, row.job["user"], row.state,
                timestamp(row.since), row.queue, row.slots, row.tasks or "       ",
            )
            for row in rows
        ]  # fmt: skip

    def heading(self) -> str:
        columns = (
            (True, "job-ID  prior   "),
            (self._urgency or self._priority, "nurg    "),
            (self._priority, "npprior "),
            (self._extended or self._priority, "ntckts  "),
            (self._urgency, "urg      rrcontr  wtcontr  dlcontr  "),
            (self._priority, " ppri "),
            (True, "name       user         "),
            (self._extended, "project          department state "),
            (not self._extended, "state submit/start at     "),
            (self._urgency, " deadline           "),
            (self._extended, "cpu        mem     io      tckts ovrts otckt ftckt stckt share "),
            (True, f"{'queue':<31}{'slots' if self._shows_slots else 'master'} ja-task-ID "),
        )
        line = "".join(titles for is_shown, titles in columns if is_shown)
        return f"{line}\n{'-' * (len(line) - 1 if self._shows_slots else len(line))}"

    def lines(self, row: Row, place: tuple[str, int] | None = None) -> Iterator[str]:
        """`place` is the queue instance that the row is listed under, with the slots there."""
        start = self._columns_before_queue(row)
        queue = "" if self._is_under_queue else f"{row.queue[:30]:<30} "
        if self._shows_slots:
            yield f"{start}{queue}{place[1] if place else row.slots:>5} {row.tasks or ' ' * 7}"
        else:
            yield f"{start}{queue}{'MASTER' if row.task else '':<6} {row.tasks or ' ' * 7}"
            for position, (name, slots) in enumerate(row.places):
                queue = "" if self._is_under_queue else f"{name[:30]:<30} "
                slaves = slots if position else slots - 1  # The master takes the very first slot.
                if place is None or place[0] == name:
                    yield from [f"{' ' * len(start)}{queue}SLAVE{' ' * 9}"] * slaves
        if self._has_requests:
            yield from job_details.request_lines(row)

    def _columns_before_queue(self, row: Row) -> str:
        job, priority = row.job, row.priority
        line = f"{job['id']:>7} {priority['prior']:.5f} "
        if self._urgency or self._priority:
            line += f"{priority['nurg']:.5f} "
        if self._priority:
            line += f"{(job['priority'] + 1024) / 2048:.5f} "
        if self._extended or self._priority:
            line += f"{priority['ntckts']:.5f} "
        if self._urgency:
            keys = ("urgency", "resource_urgency", "waiting_urgency", "deadline_urgency")
            line += "".join(f"{priority[key]:>8.0f} " for key in keys)
        if self._priority:
            line += f"{job['priority']:>5} "
        line += f"{row.name[:10]:<10} {job['user'][:12]:<12} "
        if self._extended:
            project, department = job["project"] or "NA", job["department"] or "defaultdepartment"
            line += f"{project[:16]:<16} {department[:10]:<10} {row.state:<5} "
        else:
            line += f"{row.state:<5} {timestamp(row.since)} "
        if self._urgency:
            line += f"{timestamp(job['deadline']) if job['deadline'] else '':<19} "
        return line + _usage_and_tickets(row) if self._extended else line


def _usage_and_tickets(row: Row) -> str:
    used, priority = " " * 26, row.priority
    if row.task is not None:
        usage = job_details.task_usage(row.task)
        days, rest = divmod(int(usage["cpu"]), 86400)
        used = f"{days}:{clock_time(rest)} {usage['mem']:.5f} {usage['io']:.5f}"
    tickets = [priority["tickets"], row.job["override_tickets"]]
    tickets += [priority[f"{kind}_tickets"] for kind in ("override", "functional", "share_tree")]
    return f"{used} {' '.join(f'{each:>5.0f}' for each in tickets)} {priority['share']:.2f}  "


def full_listing(
    rows: list[Row], instances: list[Fields], options: dict[str, str]
) -> Iterator[str]:
    """Formats `qstat -f`: each instance with its `values` and `rows`, and then the waiting jobs."""
    layout = Layout(options)
    if instances:
        yield f"{'queuename':<31}qtype resv/used/tot. load_avg arch          states"
    for each in instances:
        host = each["host_fields"]
        slots = f"{each['slots_reserved']}/{each['slots_used']}/{each['slots']}"
        load = _load_text(queue_instances.load_average(host))
        yield "-" * 81
        start = f"{each['name'][:30]:<30} {each['qtype']:<5} {slots:<14}"
        yield f"{start} {load:<8} {host['arch']:<13} {each['letters']}"
        if "explain" in options:
            yield from (f"\t{cause['message']}" for cause in each["states"])
        yield from (f"\t{level}:{name}={value}" for name, level, value in each["values"])
        for row, slots_here in each["rows"]:
            yield from layout.lines(row, (each["name"], slots_here))
    if waiting := [row for row in rows if row.task is None]:
        yield _PENDING_BANNER
        for row in waiting:
            yield from layout.lines(row)


def summary(totals: list[Fields]) -> Iterator[str]:
    yield "CLUSTER QUEUE                   CQLOAD   USED    RES  AVAIL  TOTAL aoACDS  cdsuE  "
    yield "-" * 80
    for name, load, *counts in map(dict.values, totals):
        cells = "".join(f"{count:>6} " for count in counts)
        yield f"{name[:30]:<30} {_load_text(load):>7} {cells}"


def _load_text(load: float | None) -> str:
    return "-NA-" if load is None else f"{load:.2f}"
