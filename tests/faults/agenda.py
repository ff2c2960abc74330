"""Virtual time, and an asyncio loop that runs on it."""

import asyncio
import heapq
from collections import deque
from functools import partial
from itertools import count


class Agenda:
    def __init__(self):
        self.now = 0.0
        self._entries = []
        self._numbers = count()

    def after(self, delay, action, *arguments):
        entry = self.now + max(delay, 0.0), next(self._numbers), partial(action, *arguments)
        heapq.heappush(self._entries, entry)

    def run(self, seconds):
        until = self.now + seconds
        while self._entries and self._entries[0][0] <= until:
            self.now, _, action = heapq.heappop(self._entries)
            action()
        self.now = until


class Loop(asyncio.AbstractEventLoop):
    """One process. It takes `lag()` to wake, so that what comes close together shares a turn."""

    def __init__(self, agenda, lag, on_error):
        self._agenda, self._lag, self._on_error = agenda, lag, on_error
        self._ready = deque()
        self._is_awake = False
        self._tasks = {}
        self.is_dead = False

    def call_soon(self, callback, *arguments, context=None):
        handle = asyncio.Handle(callback, arguments, self, context)
        self._make_ready(handle)
        return handle

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.time() + delay, callback, *arguments, context=context)

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.TimerHandle(when, callback, arguments, self, context)
        self._agenda.after(when - self.time(), self._ring, handle)
        return handle

    def _ring(self, handle):
        if not self.is_dead and not handle.cancelled():
            self._make_ready(handle)

    def _make_ready(self, handle):
        self._ready.append(handle)
        if not self._is_awake:
            self._is_awake = True
            self._agenda.after(self._lag(), self._run_ready)

    def _run_ready(self):
        asyncio._set_running_loop(self)
        try:
            while self._ready:
                if not (handle := self._ready.popleft()).cancelled():
                    handle._run()
        finally:
            asyncio._set_running_loop(None)
            self._is_awake = False

    def wind_up(self):
        """Its coroutines still unwind, so the owner must see that they have no effect."""
        self.is_dead = True
        for task in list(self._tasks):
            task.cancel()
        self._run_ready()

    def create_future(self):
        return asyncio.Future(loop=self)

    def create_task(self, coroutine, **options):
        task = asyncio.Task(coroutine, loop=self, **options)
        self._tasks[task] = None
        task.add_done_callback(self._finish)
        return task

    def _finish(self, task):
        del self._tasks[task]

    def run_in_executor(self, _, function, *arguments):
        future = self.create_future()
        try:
            future.set_result(function(*arguments))
        except Exception as error:
            future.set_exception(error)
        return future

    def call_exception_handler(self, context):
        if not self.is_dead:
            self._on_error(context)

    def time(self):
        return self._agenda.now

    def get_debug(self):
        return False

    def _timer_handle_cancelled(self, handle):
        pass
