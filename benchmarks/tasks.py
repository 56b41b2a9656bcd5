"""The pairs of the accuracy benchmarks, their data, and the hard cases that are made from them."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

from advskm_tf.data import catalog, splits
from advskm_tf.data.types import Sensors, Windows
from advskm_tf.sweep.pairs import PUBLISHED_PAIRS
from benchmarks.suite_data import NAMES as SUITE_NAMES
from benchmarks.suite_data import get_suite_path

HARD_CASES = ("lacks a kind", "lacks half", "mostly one class", "extra class", "16 windows", "no shift")
# These leave the source as it is, so a model of the source alone serves all of them.
TARGET_ONLY_CASES = ("lacks a kind", "lacks half", "mostly one class", "16 windows")
_HAR_DATASETS = ("ucihar", "uwave", "ucihhar_windows", "wisdm_ar_windows")


@dataclass(frozen=True)
class DomainPair:
    """A source and a target of a data set."""

    dataset: str
    source: int
    target: int


def _parse_pairs(dataset: str, text: str) -> list[DomainPair]:
    return [DomainPair(dataset, *map(int, pair.split(":"))) for pair in text.split(",")]


_CODATS = PUBLISHED_PAIRS["codats"]
_SUITE = {name: _parse_pairs(name, PUBLISHED_PAIRS["comparison"][name]) for name in SUITE_NAMES}
SUITE_ROWS = {
    "Milling vibration": _SUITE["cnc"],
    "EMG gestures": _SUITE["emg_uci"],
    "ECG beats": _SUITE["mitbih"],
    "EEG (SSVEP)": _SUITE["ssvep"],
    "Wrist activity": _SUITE["wisdm_watch"],
    "Bearings, other load": _parse_pairs("cwru", "0:1,1:0,2:3,3:2"),
    "Bearings, other sensor": _parse_pairs("cwru", "0:2,2:0,1:3,3:1"),
}
CODATS_ROWS = {
    "UCI HAR": _parse_pairs("ucihar", _CODATS["ucihar"]),
    "uWave": _parse_pairs("uwave", _CODATS["uwave"]),
    "HHAR windows": _parse_pairs("ucihhar_windows", _CODATS["ucihhar"]),
    "WISDM windows": _parse_pairs("wisdm_ar_windows", _CODATS["wisdm_ar"]),
}
# The settings were chosen on these, which no reported row has.
TUNING_ROWS = {
    "Milling": _parse_pairs("cnc", "0:2,2:1"),
    "EMG": _parse_pairs(
        "emg_uci", "8:9,10:11,12:13,14:15,16:17,18:19,9:12,13:8,2:19,13:3,18:7,1:16,7:19,0:12,13:12,6:10"
    ),
    "ECG": _parse_pairs("mitbih", "1:2,3:4,1:0,3:2,0:3,4:1,2:5,5:3"),
    "EEG": _parse_pairs("ssvep", "8:9,1:2,3:4,5:6,7:8,9:0,9:8,2:5"),
    "Wrist": _parse_pairs(
        "wisdm_watch", "8:9,1:2,3:4,5:6,7:8,9:0,9:8,2:5,0:3,4:7,5:3,6:8,5:4,0:4,2:1,5:8,9:7,8:7,9:4,7:3"
    ),
    "UCI HAR": _parse_pairs(
        "ucihar",
        "5:13,10:2,11:27,17:6,19:8,20:12,23:5,24:17,25:10,27:20,28:7,13:25,1:9,29:14,26:16,15:4,14:16,"
        "2:28,29:24,27:10,25:8,12:20,3:1,22:26,10:24,4:23,4:14,12:4,27:7,8:1,9:2,29:22,22:9,27:9,"
        "5:10,16:13,4:13,24:14,18:24,13:2,27:16,19:24,7:18,8:11,17:16,15:30,2:5,24:3",
    ),
    "uWave": _parse_pairs("uwave", "1:2,5:6,6:3,8:4"),
    "HHAR": _parse_pairs(
        "ucihhar_windows",
        "0:1,1:2,2:3,3:4,5:0,6:7,7:8,8:2,6:4,2:5,7:0,8:3,1:4,5:7,4:2,0:7,6:2,"
        "8:6,3:1,2:8,5:4,8:7,7:6,6:3,5:1,4:0,0:4,6:5",
    ),
    "WISDM": _parse_pairs(
        "wisdm_ar_windows",
        "2:3,4:5,6:9,10:12,13:14,16:17,18:19,20:22,23:24,26:27,28:2,5:18,9:26,17:4,12:23,31:10,0:23,"
        "5:20,32:28,20:2,8:11,28:17,32:24,4:7,9:2,8:30,5:23,32:4,13:2,19:7,26:23,12:18,18:14,3:4,"
        "13:6,5:10,10:30,4:32,24:5,22:25",
    ),
}
_ACON_PAIRS = _parse_pairs("ucihar", PUBLISHED_PAIRS["acon"]["ucihar"])
_UNUSED_PAIRS = [
    pair
    for pair in (DomainPair("ucihar", s, t) for s in range(1, 31) for t in range(1, 31) if s != t)
    if pair not in (*_ACON_PAIRS, *CODATS_ROWS["UCI HAR"], *TUNING_ROWS["UCI HAR"])
]
EXTRA_ROWS = {
    "UCI HAR, ACON's ten": _ACON_PAIRS,
    "UCI HAR, 30 at random": [
        _UNUSED_PAIRS[i] for i in np.random.default_rng(1).permutation(len(_UNUSED_PAIRS))[:30]
    ],
}


@dataclass(frozen=True)
class DataDirectories:
    """The directories of the built-in data sets, of the two `*_windows.npz` files, and of the suite."""

    datadir: Path
    windows_directory: Path
    suite_directory: Path

    def has_dataset(self, dataset: str) -> bool:
        """Return whether `dataset` can be downloaded, or its `.npz` file exists."""
        return not dataset.endswith("_windows") or (self.windows_directory / f"{dataset}.npz").exists()


@dataclass(frozen=True)
class BenchmarkTask:
    """A pair's windows. The labels of `target` serve only to build hard cases and to answer suggestions."""

    source: Windows
    target: Windows
    test: Windows
    class_count: int
    sensors: Sensors
    # UCI HAR, uWave, HHAR and WISDM are scored by plain accuracy, as published, except in hard cases.
    is_balanced: bool

    def score_predictions(self, predictions: np.ndarray, is_balanced: bool = False) -> float:
        """Return the accuracy of `predictions` for `test`, in percent."""
        labels = self.test.y
        weights = 1 / np.bincount(labels)[labels] if is_balanced or self.is_balanced else None
        return 100 * float(np.average(predictions == labels, weights=weights))


def build_task(
    pair: DomainPair, directories: DataDirectories, case: str = "", seed: int = 0
) -> BenchmarkTask:
    """Return the pair's data, changed as `case`, one of `HARD_CASES`, says. `seed` selects its classes."""
    source, _, class_count, sensors = _load_domain(directories, pair.dataset, pair.source)
    target, test, *_ = _load_domain(directories, pair.dataset, pair.target)
    rng = np.random.default_rng([pair.source, pair.target, seed])
    classes = rng.permutation(np.intersect1d(target.y, source.y))
    if case == "lacks a kind":
        # Only the least active classes remain, or with an odd seed the most active.
        variances = [np.median(target.x[target.y == label].var(1).sum(1)) for label in classes]
        classes = classes[np.argsort(variances)][:: -1 if seed % 2 else 1]
    if case in ("lacks a kind", "lacks half"):
        target, test = (
            part[np.isin(part.y, classes[: max(len(classes) // 2, 2)])] for part in (target, test)
        )
    elif case == "mostly one class":
        others = np.setdiff1d(target.y, classes[0])
        count = max(np.sum(target.y == classes[0]) // (9 * len(others)), 1)
        indices = [rng.permutation(np.flatnonzero(target.y == label))[:count] for label in others]
        target = target[np.concatenate([np.flatnonzero(target.y == classes[0]), *indices])]
    elif case == "extra class" and len(classes) > 2:
        source, test = (part[part.y != classes[0]] for part in (source, test))
    elif case == "16 windows":
        target = target[rng.permutation(len(target))[:16]]
    elif case == "no shift":
        source, target = target[::2], target[1::2]
    return BenchmarkTask(
        source, target, test, class_count, sensors, bool(case) or pair.dataset not in _HAR_DATASETS
    )


@cache
def _load_domain(
    directories: DataDirectories, dataset: str, domain: int
) -> tuple[Windows, Windows, int, Sensors]:
    """Return a domain's training and test windows, the number of classes, and the 3-axis sensors."""
    if dataset in ("ucihar", "uwave"):
        info = catalog.get_dataset_info(dataset, directories.datadir)
        parts = catalog.load_domain(info, str(domain), directories.datadir)
        return parts["train"], parts["test"], len(info.class_names), info.sensors
    if dataset in _HAR_DATASETS:
        path = directories.windows_directory / f"{dataset}.npz"
    else:
        path = get_suite_path(dataset, directories.suite_directory)
    with np.load(path) as file:
        is_selected, class_count = file["domain"] == domain, len(file["class_names"])
        windows = Windows(file["x"][is_selected].astype(np.float32), file["y"][is_selected].astype(np.int32))
        if dataset in _HAR_DATASETS:
            # These test splits are too small to score alone.
            parts = splits.split_windows(windows)
            return (
                parts["train"],
                Windows.concatenate([parts["valid"], parts["test"]]),
                class_count,
                ((0, 1, 2),),
            )
        is_training = file["train"][is_selected]
    return windows[is_training], windows[~is_training], class_count, ((0, 1, 2),) * (dataset == "wisdm_watch")
