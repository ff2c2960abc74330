"""Implements a `concurrent.futures.Executor` whose workers are jobs.

Workers are scheduled and charged like any other job. More are submitted while calls wait, and each
gives up its slot when it is idle or its time slice is over. They fetch their calls through a
channel of the gateway. The client holds all state, so a restart of any part of rota loses none.
"""

from __future__ import annotations

import atexit
import concurrent.futures
import os
import pickle
import secrets
import sys
import threading
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import cloudpickle

from rota.client import channels, functions
from rota.client.calls import LARGEST_VALUE, Batch, Call
from rota.client.dispatcher import Dispatcher, Pending
from rota.client.submit.submission import build_submission
from rota.client.worker_pool import WorkerPool
from rota.model.errors import Invalid
from rota.protocol.options.combining import read_keywords
from rota.protocol.options.value_types import whole_number

if TYPE_CHECKING:
    from rota.client.job import ClusterHandle

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_TIME_SLICE = 60.0
_WORKER_DEFAULTS: dict[str, Any] = {"name": "executor", "stdout": os.devnull}
_NOT_FOR_WORKERS = (
    "array", "sweep", "each_line", "each_row", "max_running", "retries", "retry_memory",
    "retry_time", "now", "after_each", "notify",
)  # fmt: skip


class Executor(concurrent.futures.Executor):
    """Runs function calls in worker jobs on the cluster. `Cluster.executor` creates one."""

    def __init__(
        self, cluster: ClusterHandle, max_workers: int | None = None, **options: object
    ) -> None:
        given = read_keywords(options)
        values = _WORKER_DEFAULTS | given
        if refused := values.keys() & _NOT_FOR_WORKERS:
            raise Invalid(f'an executor does not take "{min(refused)}"')
        if max_workers is not None:
            max_workers = whole_number(1)(max_workers)

        gateway, channel = cluster.gateway, secrets.token_hex(12)
        command = [sys.executable, "-P", "-m", "rota.client.worker"]
        worker = build_submission(command, values, must_exist=False, is_remote=gateway.is_remote)
        functions.check_can_run(gateway, worker)
        self._listener = channels.listen(gateway, channel)
        time_slice = min(_TIME_SLICE, values.get("time", 2 * _TIME_SLICE) / 2)
        worker.command += [self._listener.host, channel, str(time_slice), _forwarded_streams(given)]
        self._dispatcher = Dispatcher(partial(functions.import_path, gateway, worker))
        self._pool = WorkerPool(cluster, self._dispatcher, worker, max_workers)

        self._manager = threading.Thread(target=self._manage, name="rota executor", daemon=True)
        self._manager.start()
        threading.Thread(target=self._listen, name="rota executor channel", daemon=True).start()
        atexit.register(self.shutdown)

    def submit(
        self, fn: Callable[Arguments, Result], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Future[Result]:
        """Has a worker make the call, at most once. If it dies, the future raises `WorkerLost`."""
        return self._submit_all(fn, [(args, kwargs)])[0]

    def map(
        self,
        fn: Callable[..., Result],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
    ) -> Iterator[Result]:
        """Calls `fn` on each item, and yields the results in order. `chunksize` has no effect."""
        if chunksize != 1:
            warnings.warn("rota sizes batches itself, so chunksize has no effect", stacklevel=2)
        deadline = None if timeout is None else time.monotonic() + timeout
        futures = self._submit_all(fn, [(each, {}) for each in zip(*iterables, strict=False)])
        return _in_order(futures[::-1], deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Refuses new calls. With `wait`, it returns once the submitted calls are done."""
        self._dispatcher.close(cancel_futures)
        if wait:
            self._manager.join()

    def _submit_all(self, fn: Callable[..., Result], calls: list[Any]) -> list[Future[Result]]:
        futures: list[Future[Result]] = [Future() for _ in calls]
        pending, pickled = [], b""
        for future, arguments in zip(futures, calls, strict=True):
            try:
                pickled = pickled or cloudpickle.dumps(fn)
                call = Call(pickled, cloudpickle.dumps(arguments))
                if (size := len(call.function) + len(call.arguments)) > LARGEST_VALUE:
                    raise ValueError(f"a call of {size:,} bytes is too large; pass a file's name")
            except Exception as error:
                future.set_exception(error)
            else:
                pending.append(Pending(call, future))
        self._dispatcher.add(pending)
        return futures

    def _manage(self) -> None:
        try:
            self._pool.manage()
        finally:
            atexit.unregister(self.shutdown)
            self._listener.close()

    def _listen(self) -> None:
        for payload, answer in self._listener.calls():
            self._dispatcher.receive(pickle.loads(payload), partial(_send_batch, answer))


def _send_batch(answer: channels.Answer, batch: Batch) -> None:
    answer(pickle.dumps(batch))


def _forwarded_streams(options: dict[str, Any]) -> str:
    """Lists the descriptors that this program prints. By default, errors go where output goes."""
    if "stdout" in options:
        return ""
    return "1" if "stderr" in options else "1,2"


def _in_order(last_first: list[Future[Result]], deadline: float | None) -> Iterator[Result]:
    try:
        while last_first:
            timeout = None if deadline is None else deadline - time.monotonic()
            result = last_first[-1].result(timeout)
            last_first.pop()
            yield result
    finally:
        for future in last_first:
            future.cancel()
