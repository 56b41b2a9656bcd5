"""Detection of samples that occur more than once, which would leak from training into held-out data.

Copies are byte-identical. Samples of a quantised signal also match by chance, so a match counts only if
it contains enough changes of value.
"""

import math

import numpy as np

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# A chance match anywhere in the data has a probability of about 2 ** -_MARGIN_BITS.
_MARGIN_BITS = 16
_MIN_BITS_PER_CHANGE = 3
_MAX_PROBED_SAMPLES = 20_000


def locate_windows(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Reconstruct the recordings from which overlapping windows were extracted.

    Parameters
    ----------
    x : ndarray of shape (window, time, channel)
        float32, in any order.

    Returns
    -------
    segment_ids, starts : ndarray of shape (window,)
        Two windows share samples if they have one segment, and their starts are less than a window apart.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    window_count, window_length = x.shape[:2]
    indices = np.arange(window_count)
    probe = x[:: math.ceil(window_count * window_length / _MAX_PROBED_SAMPLES), :_MAX_PROBED_SAMPLES]
    min_change_count = _get_min_change_count(probe.reshape(-1, x.shape[2]), window_count**2 * window_length)
    # Each window's parent is the window whose end has the longest match with its beginning.
    parents, starts = indices.copy(), np.zeros(window_count, np.int64)
    prefixes, suffixes = np.zeros((2, window_count), np.uint64)
    change_counts, power, previous = np.zeros(window_count, int), np.ones(1, np.uint64), _hash_rows(x[:, 0])
    for length in range(1, window_length + 1):
        current = _hash_rows(x[:, length - 1])
        change_counts += current != previous
        prefixes += current * power
        suffixes = suffixes * _MULTIPLIER + _hash_rows(x[:, -length])
        power, previous = power * _MULTIPLIER, current
        children = np.flatnonzero(change_counts >= min_change_count)
        if len(children) and _has_duplicates(np.concatenate([prefixes[children], suffixes])):
            hashes, first_indices = np.unique(suffixes, return_index=True)
            positions = np.searchsorted(hashes, prefixes[children]) % len(hashes)
            is_match = (hashes[positions] == prefixes[children]) & (first_indices[positions] != children)
            parents[children[is_match]] = first_indices[positions[is_match]]
            starts[children[is_match]] = window_length - length
    graph = coo_array((np.ones(window_count), (indices, parents)), (window_count, window_count))
    is_root = parents == indices
    for _ in range(window_count.bit_length()):
        starts, parents = starts + starts[parents], parents[parents]
    # The windows of an exactly periodic signal form a cycle, which has no root. They all overlap.
    return connected_components(graph, directed=False)[1], np.where(is_root[parents], starts, 0)


def find_overlapping_windows(x: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return a mask of the windows in `x` that share samples with a window in `reference`."""
    segment_ids, starts = locate_windows(np.concatenate([x, reference]))
    positions = segment_ids * (starts.max() + x.shape[1]) + starts
    queries, known = positions[: len(x)], np.sort(positions[len(x) :])
    return np.searchsorted(known, queries + x.shape[1]) > np.searchsorted(known, queries - x.shape[1] + 1)


def hash_sequences(channels: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Hash each sequence of rows that is long enough not to recur by chance.

    Parameters
    ----------
    channels : list of ndarray of shape (row,)

    Returns
    -------
    hashes, first_rows, end_rows : ndarray of shape (sequence,)
        Each sequence begins at a change of value, and excludes its end row.
    """
    row_count = len(channels[0])
    row_hashes = np.zeros(row_count, np.uint64)
    for channel in channels:
        row_hashes = _mix_bits(row_hashes + channel.astype(np.float32, copy=False).view(np.uint32))
    probe = np.stack([channel[:_MAX_PROBED_SAMPLES] for channel in channels], 1, dtype=np.float32)
    length = _get_min_change_count(probe, row_count**2) + 2
    boundaries = np.flatnonzero(np.r_[True, row_hashes[1:] != row_hashes[:-1], True]).astype(np.int32)
    row_hashes, count = row_hashes[boundaries[:-1]], max(len(boundaries) - length, 0)
    hashes = np.zeros(count, np.uint64)
    for offset in range(length):
        hashes *= _MULTIPLIER
        hashes += row_hashes[offset : offset + count]
    return hashes, boundaries[:count], boundaries[length:]


def _has_duplicates(hashes: np.ndarray) -> bool:
    hashes.sort()
    return bool((hashes[1:] == hashes[:-1]).any())


def _get_min_change_count(samples: np.ndarray, pair_count: int) -> int:
    """Return how many changes a match needs, from the collision entropy of the steps in [row, channel]."""
    hashes = _hash_rows(samples)
    _, rows = np.unique(hashes[:-1] * _MULTIPLIER + hashes[1:], return_index=True)
    rows = rows[hashes[rows] != hashes[rows + 1]]
    with np.errstate(over="ignore", invalid="ignore"):
        _, counts = np.unique(_hash_rows(samples[rows + 1] - samples[rows]), return_counts=True)
    bits = math.log2((len(rows) ** 2 + 1) / (counts @ (counts - 1) + 1))
    return math.ceil((math.log2(pair_count) + _MARGIN_BITS) / max(bits, _MIN_BITS_PER_CHANGE))


def _hash_rows(samples: np.ndarray) -> np.ndarray:
    weights = _mix_bits(np.arange(1, samples.shape[1] + 1, dtype=np.uint64)) | np.uint64(1)
    return _mix_bits(samples.view(np.uint32) @ weights)


def _mix_bits(hashes: np.ndarray) -> np.ndarray:
    hashes = hashes * _MULTIPLIER
    hashes ^= hashes >> np.uint64(29)
    hashes *= _MULTIPLIER
    return hashes
