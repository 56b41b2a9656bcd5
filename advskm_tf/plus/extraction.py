"""Computes the views of many windows, in chunks that fit the processor's cache."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from advskm_tf.plus.array_ops import NUMPY_OPS
from advskm_tf.plus.calibration import DomainCalibration, InputCalibration
from advskm_tf.plus.views import compute_views, concatenate_views
from advskm_tf.utils.workers import count_compute_threads, limit_blas_threads

Result = TypeVar("Result")

_VALUES_PER_CHUNK = 2**18
_MAX_WINDOWS_PER_CHUNK = 512
_HEAP_BYTES = 30 * 2**20


def map_chunks(function: Callable[[np.ndarray], Result], windows: np.ndarray) -> list[Result]:
    """Apply `function` to consecutive chunks of `windows`, on several threads."""
    size = int(np.clip(_VALUES_PER_CHUNK // windows[0].size, 1, _MAX_WINDOWS_PER_CHUNK))

    def process_chunk(start: int) -> Result:
        # Callers detect an overflow by its non-finite result.
        with np.errstate(all="ignore"):
            return function(np.asarray(windows[start : start + size], np.float32))

    # Freeing a large block makes glibc keep its heap, instead of mapping new pages for each temporary array.
    np.empty(_HEAP_BYTES, np.uint8)
    if len(windows) <= size:
        return [process_chunk(0)]
    with limit_blas_threads(), ThreadPoolExecutor(count_compute_threads()) as pool:
        return list(pool.map(process_chunk, range(0, len(windows), size)))


def extract_views(
    windows: np.ndarray, calibration: InputCalibration, domain: DomainCalibration
) -> dict[str, np.ndarray]:
    """Return `compute_views` of at least one window."""
    return concatenate_views(map_chunks(lambda x: compute_views(NUMPY_OPS, x, calibration, domain), windows))


def get_sample_size(window_shape: tuple[int, ...], max_window_count: int, max_value_count: int) -> int:
    """Return how many windows to use: `max_window_count`, or fewer large ones, but at least 256."""
    return int(
        np.clip(max_value_count // np.prod(window_shape), min(256, max_window_count), max_window_count)
    )
