"""A thread with a deep stack that stands in for the main one, whose stack cannot grow."""

from __future__ import annotations

import functools
import os
import queue
import signal
import sys
import threading
from typing import Any, Callable

from .stacks import TIME_IS_UP

#: Windows counts all of it as memory in use, and allows less than 256 MiB.
_STACK_BYTES = 128 * 2**20
#: Python runs signal handlers on the main thread, and a wait is not always interrupted for them.
_SECONDS_BETWEEN_LOOKS = 0.05


def run(work: Callable[[], None]) -> None:
    """Call `work` on such a thread. Meanwhile this one does what only the main thread may."""
    _DeepThread(work).run_and_serve()


class _DeepThread(threading.Thread):
    def __init__(self, work: Callable[[], None]) -> None:
        super().__init__(name="MainThread")
        self._work = work
        self._pid = os.getpid()
        #: What the main thread is asked to call; None once the work is done.
        self._requests: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()

    def run(self) -> None:
        try:
            self._work()
        finally:
            self._requests.put(None)

    def run_and_serve(self) -> None:
        self._pass_for_main()
        usual = threading.stack_size(_STACK_BYTES)
        self.start()
        threading.stack_size(usual)
        if TIME_IS_UP is not None:
            # A timeout is reported with the stack of the thread that receives the signal.
            signal.pthread_sigmask(signal.SIG_BLOCK, [TIME_IS_UP])
        while True:
            try:
                self._serve()
                break
            except BaseException as error:
                self._interrupt(error)
        self.join()

    def _serve(self) -> None:
        while True:
            try:
                request = self._requests.get(timeout=_SECONDS_BETWEEN_LOOKS)
            except queue.Empty:
                continue
            if request is None:
                return
            request()

    def _pass_for_main(self) -> None:
        """asyncio and Lightning ask whether they are on the main thread, and install handlers."""
        main_thread = threading.main_thread
        threading.main_thread = lambda: self if self.is_alive() else main_thread()
        # The native module, as libraries may hold `signal.signal` already.
        native: Any = sys.modules["_signal"]
        native.signal = self._on_main_thread(native.signal)
        signal.set_wakeup_fd = self._on_main_thread(signal.set_wakeup_fd)

    def _on_main_thread(self, function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def forwarded(*arguments: Any, **keywords: Any) -> Any:
            # In a forked child, the thread that forked is the main one.
            if threading.current_thread() is not self or os.getpid() != self._pid:
                return function(*arguments, **keywords)
            replies: queue.SimpleQueue[tuple[Any, Exception | None]] = queue.SimpleQueue()

            def call() -> None:
                try:
                    replies.put((function(*arguments, **keywords), None))
                except Exception as error:
                    replies.put((None, error))

            self._requests.put(call)
            result, error = replies.get()
            if error is not None:
                raise error
            return result

        return forwarded

    def _interrupt(self, error: BaseException) -> None:
        """What a handler raises, such as an alarm's TimeoutError, is meant for the script."""
        import ctypes

        # Only a class can be sent to another thread, so this one gives the error as its instance.
        carrier = type(type(error).__name__, (type(error),), {"__new__": lambda *_: error})
        thread = ctypes.c_ulong(self.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(carrier))
