"""Threads and event loops for plugin code, which may never return. They are limited in number and never delay exit."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, ParamSpec, TypeVar

from hooks.errors import HookError, NotReached

MAX_THREADS = 128

# A loop that has not run the callback from `probe` within this time is taken to be in a blocking call.
_BLOCKED_SECONDS = 0.25

_P = ParamSpec("_P")
_T = TypeVar("_T")


class DaemonThreads(ThreadPoolExecutor):
    """An executor that starts a daemon thread for each call, because Python waits at exit for a pool's threads.

    It subclasses ThreadPoolExecutor only because asyncio accepts no other type as a default executor.
    """

    def __init__(self) -> None:
        super().__init__()
        self._free_threads = threading.Semaphore(MAX_THREADS)

    def submit(self, function: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        if not self._free_threads.acquire(blocking=False):
            raise NotReached(f"the plugin has {MAX_THREADS} calls that have not returned: give its I/O a timeout")
        future: Future[_T] = Future()
        future.set_running_or_notify_cancel()

        def call() -> _T:
            try:
                return function(*args, **kwargs)
            finally:
                self._free_threads.release()  # Now, so that whoever gets the result finds a thread free.

        def run() -> None:
            try:
                future.set_result(call())
            except BaseException as error:
                future.set_exception(error)

        try:
            threading.Thread(target=run, name="hook-plugin", daemon=True).start()
        except RuntimeError:
            self._free_threads.release()
            raise NotReached("the plugin cannot be run: the system allows no more threads") from None
        return future


class BackgroundLoop:
    """An event loop that runs on one of `threads`. Its `asyncio.to_thread` calls use `threads` too."""

    def __init__(self, threads: DaemonThreads) -> None:
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(threads)
        self._probed_at: float | None = None
        self._pending: set[Future[Any]] = set()
        self._stopped = False
        try:
            threads.submit(self._run)
        except HookError:
            self._loop.close()
            raise

    @property
    def is_blocked(self) -> bool:
        probed_at = self._probed_at
        return probed_at is not None and time.monotonic() - probed_at > _BLOCKED_SECONDS

    def submit(self, coroutine: Coroutine[Any, Any, _T]) -> Future[_T]:
        future = asyncio.run_coroutine_threadsafe(coroutine, self._loop)
        self._pending.add(future)
        future.add_done_callback(self._pending.discard)
        return future

    def probe(self) -> None:
        """Schedule a callback on the loop. If it does not run soon, `is_blocked` becomes true."""
        if self._probed_at is None:
            self._probed_at = time.monotonic()
            self._loop.call_soon_threadsafe(self._answer_probe)

    def stop(self) -> None:
        for future in self._pending.copy():
            future.cancel()  # Cancel now: doing so after the loop has closed logs a traceback.
        self._loop.call_soon_threadsafe(self._stop)

    def _answer_probe(self) -> None:
        self._probed_at = None

    def _stop(self) -> None:
        self._stopped = True
        for task in asyncio.all_tasks(self._loop):
            task.cancel()
        self._loop.call_soon(self._loop.stop)

    def _run(self) -> None:
        while not self._stopped:
            # If a task raises one of these, asyncio stops the loop. Restart it, since later calls need it.
            with contextlib.suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        self._loop.close()
