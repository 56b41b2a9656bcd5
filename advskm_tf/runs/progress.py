"""Training progress on stderr: a bar in a terminal, and a periodic log line elsewhere."""

import logging
import sys
import time

from tqdm import tqdm

logger = logging.getLogger(__name__)

_LOG_INTERVAL_SECONDS = 30


class ProgressReporter:
    """Reports the progress of a run that starts at `initial_count` of `total_count` updates."""

    def __init__(self, initial_count: int, total_count: int) -> None:
        self._initial_count, self._total_count = initial_count, total_count
        self._start_time = self._last_log_time = time.monotonic()
        is_visible = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
        self._bar = tqdm(
            initial=initial_count, total=total_count, unit="step", leave=False, disable=not is_visible
        )

    def report_step(self, update_count: int, loss: float) -> None:
        now = time.monotonic()
        if not self._bar.disable:
            self._bar.set_postfix_str(f"loss {loss:.3f}", refresh=False)
            self._bar.update(update_count - self._bar.n)
        elif now - self._last_log_time >= _LOG_INTERVAL_SECONDS:
            self._last_log_time = now
            step_seconds = (now - self._start_time) / (update_count - self._initial_count)
            remaining = tqdm.format_interval(step_seconds * (self._total_count - update_count))
            logger.info("step %d of %d, loss %.3f, %s left", update_count, self._total_count, loss, remaining)

    def close(self) -> None:
        self._bar.close()
