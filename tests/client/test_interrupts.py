"""After an interrupt, the caller knows exactly which jobs the cluster has taken."""

import pytest

from rota.protocol.connection import Connection


@pytest.fixture
def interrupt(monkeypatch):
    """Like Ctrl-C while a request is under way: before it leaves, or as its answer arrives."""

    def arrange(method, after):
        real, calls = getattr(Connection, method), []

        def interrupted(*arguments):
            calls.append(None)
            if len(calls) == after + 1:
                if method == "receive":
                    real(*arguments)  # so the cluster has taken the jobs by now
                raise KeyboardInterrupt
            return real(*arguments)

        monkeypatch.setattr(Connection, method, interrupted)

    return arrange


@pytest.mark.parametrize("method", ["send", "receive"])
def test_submit_many_reports_every_job_that_was_taken(cluster, interrupt, method):
    interrupt(method, after=1)
    with pytest.raises(KeyboardInterrupt) as raised:
        cluster.api.submit_many([["true"]] * 500, hold=True)
    assert 0 < len(raised.value.submitted) < 500
    assert raised.value.submitted == cluster.api.jobs()


def test_so_does_submit(cluster, interrupt):
    interrupt("receive", after=0)
    with pytest.raises(KeyboardInterrupt) as raised:
        cluster.api.submit("true", hold=True)
    assert raised.value.submitted == cluster.api.jobs()
