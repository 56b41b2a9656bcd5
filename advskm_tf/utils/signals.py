"""Deferred signal handling, so that a run stops between two steps."""

import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequested(SystemExit):
    """A run was saved and stopped by a signal. The exit status is 128 + the signal's number."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(128 + signal_number)
        self.signal_number = signal_number


@contextmanager
def defer_signals(signals: Sequence[int]) -> Iterator[list[int]]:
    """Yield a list to which `signals` are appended as they arrive, instead of being handled."""
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        signals = ()  # Python delivers signals only to the main thread.
    previous_handlers = {
        number: signal.signal(number, lambda number, _: received.append(number)) for number in signals
    }
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
