"""An event loop with no I/O whose clock jumps to the next timer, and which can freeze one process's callbacks."""

import asyncio
import heapq
import itertools
from contextvars import ContextVar

PROCESS = ContextVar("process", default=None)
"""Tasks and timers inherit it, which is how the loop knows whose they are."""

_MOST_STEPS_AT_ONE_INSTANT = 2_000_000


class _Task(asyncio.Task):
    """Task groups keep sets of tasks, whose order would otherwise follow memory addresses."""

    def __init__(self, coro, serial, **options):
        self.serial = serial
        super().__init__(coro, **options)

    def __hash__(self):
        return self.serial


class VirtualLoop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.set_debug(False)
        self.now = 0.0
        self.frozen = {}
        """For each frozen process, the callbacks that it has missed."""
        self.failures = []
        self.tasks = {}
        self._timers = []
        self._serials = itertools.count()

    def time(self):
        return self.now

    def call_soon(self, callback, *args, context=None):
        handle = asyncio.Handle(callback, args, self, context)
        self._ready.append(handle)
        return handle

    def call_at(self, when, callback, *args, context=None):
        handle = asyncio.TimerHandle(when, callback, args, self, context)
        heapq.heappush(self._timers, (when, next(self._serials), handle))
        return handle

    def create_task(self, coro, **options):
        task = _Task(coro, next(self._serials), loop=self, **options)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def call_exception_handler(self, context):
        self.failures.append(context.get("exception") or AssertionError(context["message"]))

    def thaw(self, process):
        self._ready.extend(self.frozen.pop(process, ()))

    def run_to(self, moment, done=None):
        """Stop early, between two instants, once `done()` holds."""
        ready, timers, frozen = self._ready, self._timers, self.frozen
        steps = 0
        while True:
            while ready:
                handle = ready.popleft()
                if handle._cancelled:
                    continue
                if frozen and (missed := frozen.get(handle._context.get(PROCESS))) is not None:
                    missed.append(handle)
                    continue
                handle._run()
                steps += 1
                if steps > _MOST_STEPS_AT_ONE_INSTANT:
                    raise AssertionError(f"a busy loop at {self.now:.3f}s: {handle}")
                if timers and timers[0][0] <= self.now:
                    ready.append(heapq.heappop(timers)[2])
            if self.failures:
                raise self.failures.pop(0)
            if done is not None and done():
                return
            while timers and timers[0][2]._cancelled:
                heapq.heappop(timers)
            if not timers or timers[0][0] > moment:
                self.now = max(self.now, moment)
                return
            when, _, handle = heapq.heappop(timers)
            if when > self.now:
                self.now, steps = when, 0
            ready.append(handle)
