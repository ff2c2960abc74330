"""Translates `-w`, an expression such as `done(12) && ended("align*")`."""

import re
import time

from rota.dialects.headers.new_job import NewJob
from rota.dialects.headers.script_options import Entry
from rota.protocol.connection import GatewayClient

# rota's option for each of LSF's conditions
_CONDITIONS = {
    "done": "after",
    "post_done": "after",
    "ended": "after_any",
    "exit": "after_failure",
    "started": "after_start",
}
_FOR_EACH_TASK = {"after": "after_each", "after_any": "after_each_end"}
_REMEMBERED = 3600.0  # By default, LSF forgets a job an hour after its end.
_JOB = (
    r"""(?P<quote>['"]?)(?P<job>[^'"\[\](),]+)(?:\[(?P<task>\*|[0-9]+(?:-[0-9]+)?)\])?(?P=quote)"""
)


def add_dependencies(job: NewJob, entry: Entry, gateway: GatewayClient) -> None:
    if "||" in entry.value or "!" in entry.value:
        raise entry.refusal("only && can join conditions, and none can be negated")
    if entry.value.count("(") != entry.value.count(")"):
        raise entry.error("its brackets do not match")
    for text in entry.value.split("&&"):
        # Only && is left, so brackets around conditions change nothing.
        condition, _, target = text.strip("() \t").rpartition("(")
        condition = condition.strip() or "done"
        if condition in ("numdone", "numended") and re.search(r",\s*\*$", target):
            condition, target = condition.removeprefix("num"), target.rpartition(",")[0]
        option, found = _CONDITIONS.get(condition), re.fullmatch(_JOB, target.strip())
        if option and found and found["task"] == "*":
            option = _FOR_EACH_TASK.get(option)
        if option is None or found is None:
            known = "done(JOB), ended(JOB), exit(JOB) and started(JOB)"
            raise entry.refusal(f'rota cannot honour "{text.strip():.200}"; it has {known}')

        is_id = found["job"].isdecimal() and not found["quote"]
        task = "" if found["task"] in (None, "*") else f".{found['task']}"
        for each in [found["job"]] if is_id else _jobs_named(entry, found["job"], gateway):
            job.add_dependency(option, entry, each + task)


def _jobs_named(entry: Entry, name: str, gateway: GatewayClient) -> list[str]:
    select = {"names": [name], "mine": True, "all": True, "ended_after": time.time() - _REMEMBERED}
    if not (jobs := gateway.query("jobs", select=select)):
        raise entry.error(f'you have no job "{name}" that is unfinished or ended in the last hour')
    return [str(each["id"]) for each in jobs]
