"""Rules taken out of rota, to show that the simulation would notice."""

import inspect
import sys
import textwrap
from contextlib import ExitStack, contextmanager
from unittest import mock

from rota.actors.engine import Engine
from rota.state import presence
from rota.state.attempts import AttemptTable


def _without(owner, name, line):
    function = getattr(owner, name)
    source = textwrap.dedent(inspect.getsource(function))
    assert line in source, f"{name} no longer has `{line}`"
    scope = {}
    exec(source.replace(line, "pass"), vars(sys.modules[function.__module__]), scope)
    return mock.patch.object(owner, name, scope[name])


def commit_before_reply():
    return _without(Engine, "command", "await asyncio.shield(committed)")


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
        stack.enter_context(mock.patch.object(presence, "_awaits", _is_unfinished))
        yield


def _is_unfinished(attempt, host):
    return len(attempt.grants) == 1 or (host in attempt.hosts and not attempt.has_ended_on(host))


MUTATIONS = {"commit-before-reply": commit_before_reply, "attempt-check": attempt_check}
