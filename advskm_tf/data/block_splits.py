"""The partition of the user's windows into train, valid and test, such that no sample is in two splits."""

import numpy as np

from advskm_tf.data.splits import split_indices
from advskm_tf.data.types import SPLITS, Split

_OVERLAPPING, _TRAIN, _VALID = -1, 0, 1
_MAX_VALID_CHAIN_FRACTION = 0.05
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def split_domain(
    labels: np.ndarray, segment_ids: np.ndarray, starts: np.ndarray, window_length: int
) -> dict[Split, np.ndarray]:
    """Split one domain's windows about 64/16/20, with every label in train.

    Parameters
    ----------
    labels : ndarray of shape (window,)
        The strata. Pass a constant for a split that does not depend on labels.
    segment_ids, starts : ndarray of shape (window,)
        The contiguous recording that each window is from, and its first sample there.
    window_length : int

    Returns
    -------
    dict of str to ndarray
        The shuffled indices of each split. A window that would overlap another split is in none.
    """
    if len(np.unique(segment_ids)) == len(labels):
        splits = split_indices(labels)
        for name in SPLITS[1:]:
            is_needed = ~np.isin(labels[splits[name]], labels[splits["train"]])
            splits["train"] = np.concatenate([splits["train"], splits[name][is_needed]])
            splits[name] = splits[name][~is_needed]
        return splits
    order, positions = _sort_windows(segment_ids, starts, window_length)
    split_ids = _assign_blocks(labels[order], segment_ids[order], positions, window_length)
    return _list_shuffled_splits(order, split_ids)


def complete_splits(
    split_ids: np.ndarray, labels: np.ndarray, segment_ids: np.ndarray, starts: np.ndarray, window_length: int
) -> dict[Split, np.ndarray]:
    """Keep the splits that a domain's files assign. If they have no valid split, take it from train.

    No window is dropped, so valid consists of whole chains of overlapping windows. It is empty if all
    chains are long.

    Parameters
    ----------
    split_ids : ndarray of shape (window,)
        Indices in `SPLITS`.
    labels, segment_ids, starts, window_length
        As in `split_domain`.

    Returns
    -------
    dict of str to ndarray
        The shuffled indices of each split.
    """
    split_ids, train = split_ids.copy(), np.flatnonzero(split_ids == _TRAIN)
    if not (split_ids == _VALID).any():
        order, positions = _sort_windows(segment_ids[train], starts[train], window_length)
        train, is_first = train[order], np.diff(positions, prepend=-window_length) >= window_length
        chain_ids = np.cumsum(is_first) - 1
        chains = np.flatnonzero(np.bincount(chain_ids) <= max(_MAX_VALID_CHAIN_FRACTION * len(train), 1))
        held_out = split_domain(labels[train[is_first]][chains], chains, 0 * chains, window_length)["test"]
        split_ids[train[np.isin(chain_ids, chains[held_out])]] = _VALID
    return _list_shuffled_splits(np.arange(len(split_ids)), split_ids)


def _sort_windows(
    segment_ids: np.ndarray, starts: np.ndarray, window_length: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the windows' order, and their sorted starts on an axis on which segments never overlap."""
    order = np.lexsort((starts, segment_ids))
    return order, segment_ids[order].astype(np.int64) * (starts.max() + window_length) + starts[order]


def _list_shuffled_splits(indices: np.ndarray, split_ids: np.ndarray) -> dict[Split, np.ndarray]:
    """Shuffled, so that the first n windows of a record are an unbiased sample of it."""
    shuffle_indices = np.random.default_rng(0).permutation
    return {name: shuffle_indices(indices[split_ids == split_id]) for split_id, name in enumerate(SPLITS)}


def compute_run_offsets(values: np.ndarray) -> np.ndarray:
    """Return each element's index within its run of equal values."""
    indices = np.arange(len(values))
    return indices - np.maximum.accumulate(np.where(np.diff(values, prepend=-1) != 0, indices, 0))


def _assign_blocks(
    labels: np.ndarray, segment_ids: np.ndarray, positions: np.ndarray, window_length: int
) -> np.ndarray:
    """Assign blocks of consecutive windows to splits. Only a block's first windows can overlap another."""
    overlap_counts = np.arange(len(labels)) - np.searchsorted(positions, positions - window_length + 1)
    min_size = int(np.quantile(overlap_counts, 0.9, method="higher")) + 1
    classes, class_sizes = np.unique(labels, return_counts=True)
    block_size = int(np.clip(np.median(class_sizes) // 12, min_size, 4 * min_size))
    offsets, remaining_counts = compute_run_offsets(segment_ids), compute_run_offsets(segment_ids[::-1])[::-1]
    # The remainder at the end of a segment is merged into the previous block.
    is_block_start = (offsets == 0) | ((offsets % block_size == 0) & (remaining_counts + 1 >= block_size))
    block_ids, block_labels = np.cumsum(is_block_start) - 1, labels[is_block_start]
    block_splits = np.empty(len(block_labels), int)
    for label in classes:
        block_splits[block_labels == label] = _spread_splits(int(np.sum(block_labels == label)))
    while True:
        split_ids = block_splits[block_ids]
        is_overlapping = np.zeros(len(labels), bool)
        for split_id in range(len(SPLITS)):
            ends = np.maximum.accumulate(np.where(split_ids == split_id, positions + window_length, 0))
            is_overlapping |= (split_ids != split_id) & (positions < ends)
        split_ids[is_overlapping] = _OVERLAPPING
        absent_labels = np.setdiff1d(classes, labels[split_ids == _TRAIN])
        if not len(absent_labels):
            return split_ids
        index = np.argmax(labels == absent_labels[0])
        block_splits[block_ids[index - overlap_counts[index] : index + 1]] = _TRAIN


def _spread_splits(block_count: int) -> np.ndarray:
    """Return a split for each block, spread evenly over time. One or two blocks all go to train."""
    valid_count, test_count = round(0.16 * block_count), round(0.2 * block_count)
    split_ids = np.repeat([0, 1, 2], [block_count - valid_count - test_count, valid_count, test_count])
    return split_ids[(np.arange(block_count) * _GOLDEN_RATIO % 1).argsort().argsort()]
