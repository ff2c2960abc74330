"""Rules taken out of rota, to show that the simulation would notice."""

import inspect
import sys
import textwrap
from contextlib import ExitStack, contextmanager
from unittest import mock

from rota.engine.commit_loop import Engine
from rota.state.attempts.attempt_table import AttemptTable
from rota.state.hosts import reports
from tests.faults.host import Host


def _without(owner, name, line, in_its_place):
    function = getattr(owner, name)
    source = textwrap.dedent(inspect.getsource(function))
    assert line in source, f"{name} no longer has `{line}`"
    scope = {}
    exec(source.replace(line, in_its_place), vars(sys.modules[function.__module__]), scope)
    return mock.patch.object(owner, name, scope[name])


def commit_before_reply():
    return _without(Engine, "command", "await asyncio.shield(committed)", "return answer")


def leases():
    """Hosts let retryable tasks run on, however long they are cut off."""
    return mock.patch.object(Host, "_check_lease", return_value=None)


@contextmanager
def attempt_check():
    """News of an attempt is taken for news of its task, wherever that runs now."""
    tasks, enter = {}, AttemptTable._enter

    def remember(table, attempt):
        tasks[attempt.id] = attempt.job, attempt.index
        return enter(table, attempt)

    def get(table, attempt_id):
        return next((a for a in table if (a.job, a.index) == tasks.get(attempt_id)), None)

    with ExitStack() as stack:
        stack.enter_context(mock.patch.multiple(AttemptTable, _enter=remember, get=get))
        stack.enter_context(mock.patch.object(reports, "is_expected_on", _is_unfinished))
        yield


def _is_unfinished(attempt, host):
    return len(attempt.grants) == 1 or (host in attempt.hosts and not attempt.has_ended_on(host))


MUTATIONS = {
    "commit-before-reply": commit_before_reply,
    "attempt-check": attempt_check,
    "leases": leases,
}
