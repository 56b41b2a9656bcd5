"""Downloading, windowing and writing, shared by the suite's data sets."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

import numpy as np

from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import atomic_write

TRAIN_PERCENT = 70
TIMEOUT_SECONDS = 60

# Maps a file's path in its repository to a local path.
PathGetter = Callable[[str], Path]


class Window(NamedTuple):
    """One example, whose `values` are [time, channel]."""

    values: np.ndarray
    label: int
    domain: int
    is_train: bool


def get_raw_path(repository: str, commit: str, raw_directory: Path, relative_path: str) -> Path:
    """Return `raw_directory`/`relative_path`, downloading the file from GitHub first if it is absent."""
    path = raw_directory / relative_path
    if path.exists():
        return path
    import pooch
    import requests

    url = f"https://raw.githubusercontent.com/{repository}/{commit}/{quote(relative_path)}"
    try:
        with atomic_write(path) as partial_path:
            pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS)(url, str(partial_path), None)
    except requests.RequestException as error:
        cause = type(error).__name__ if error.response is None else f"HTTP {error.response.status_code}"
        raise UserError(
            f"cannot download {url} ({cause}); download it manually and save it as {path}"
        ) from error
    return path


def split_recording(
    signal: np.ndarray, length: int, stride: int, label: int, domain: int
) -> Iterator[Window]:
    """Yield the first 70% of the windows as train, and as test the others that do not overlap those."""
    starts = range(0, len(signal) - length + 1, stride)
    train_count = len(starts) * TRAIN_PERCENT // 100
    train_end = (train_count - 1) * stride + length
    for index, start in enumerate(starts):
        if index < train_count or start >= train_end:
            yield Window(signal[start : start + length], label, domain, index < train_count)


def write_windows(
    path: Path, windows: Iterable[Window], class_names: Sequence[str], sample_rate: int
) -> None:
    """Write `windows` atomically, in the suite's layout."""
    # Converting each window as it arrives releases the recording that it is a view of.
    rows = [window._replace(values=window.values.astype(np.float16)) for window in windows]
    values, labels, domains, is_train = zip(*rows, strict=True)
    with atomic_write(path) as partial_path:
        np.savez_compressed(
            partial_path,
            x=np.stack(values),
            y=np.array(labels, np.int64),
            domain=np.array(domains, np.int64),
            train=np.array(is_train, bool),
            class_names=np.array(class_names),
            sample_rate=np.int64(sample_rate),
        )
