"""CoDATS's stratified, seeded partition of one domain's windows into train, valid and test."""

import numpy as np

from advskm_tf.data.types import Split, Windows

HELD_OUT_FRACTION = 0.2
MAX_VALID_WINDOWS = 1000


def split_indices(labels: np.ndarray) -> dict[Split, np.ndarray]:
    """Partition the indices of `labels`: hold out test first, then valid from the remainder."""
    remainder, test = hold_out_test(labels)
    train, valid = hold_out_valid(labels[remainder])
    return {"train": remainder[train], "valid": remainder[valid], "test": test}


def split_windows(windows: Windows) -> dict[Split, Windows]:
    """Partition `windows` as `split_indices` partitions their labels."""
    return {name: windows[indices] for name, indices in split_indices(windows.y).items()}


def hold_out_test(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the remaining indices and the test indices, which are HELD_OUT_FRACTION of `labels`."""
    return _hold_out_indices(labels, HELD_OUT_FRACTION, seed=42)


def hold_out_valid(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the train indices and the valid indices: HELD_OUT_FRACTION, capped near MAX_VALID_WINDOWS."""
    is_capped = int(HELD_OUT_FRACTION * len(labels)) > MAX_VALID_WINDOWS
    return _hold_out_indices(labels, MAX_VALID_WINDOWS if is_capped else HELD_OUT_FRACTION, seed=0)


def _hold_out_indices(labels: np.ndarray, size: float, seed: int) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.model_selection import train_test_split

    indices = np.arange(len(labels))
    if len(indices) < 2:
        return indices, indices[:0]
    try:
        remainder, held_out = train_test_split(indices, test_size=size, random_state=seed, stratify=labels)
    except ValueError:  # a class has one window, or there are more classes than windows to hold out
        remainder, held_out = train_test_split(indices, test_size=size, random_state=seed)
    return remainder, held_out
