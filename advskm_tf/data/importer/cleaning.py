"""Removal of sentinel values, repeated rows, and levels beside which float32 cannot resolve a signal."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.rows import RowReader, Rows
from advskm_tf.data.importer.streams import count_in_streams, get_boundaries
from advskm_tf.data.overlap import hash_sequences

# A sentinel is this many times as far from the median as every other value.
_SENTINEL_DISTANCE_RATIO = 20
_MAX_SENTINEL_VALUES = 3
# Only these may fill more than 1% of a channel. Another value, such as 0, may be a state of the machine.
_TYPICAL_SENTINEL = re.compile(r"9{3,}(\.9+)?|3276[78]|6553[56]|.*e\+.*")
_MAX_PROBED_VALUES = 20_000


def find_sentinels(values: np.ndarray) -> np.ndarray:
    """Return the indices of the few distinct values, such as -9999, that are far from all others."""
    sample = _sample_values(values)
    no_indices = np.empty(0, int)
    if len(np.unique(sample)) < 8:
        return no_indices
    with np.errstate(over="ignore"):
        median = np.median(sample)
        distances, typical_distance = np.abs(values - median), np.quantile(np.abs(sample - median), 0.8)
    if not np.nanmax(distances) / _SENTINEL_DISTANCE_RATIO > typical_distance:
        return no_indices
    largest = np.unique(distances[distances >= max(typical_distance, 1e-30)])[-1 - _MAX_SENTINEL_VALUES :]
    for threshold in largest[1:][largest[1:] / _SENTINEL_DISTANCE_RATIO > largest[:-1]]:
        indices = np.flatnonzero(distances >= threshold)
        is_typical = all(
            _TYPICAL_SENTINEL.fullmatch(f"{abs(value):g}") for value in np.unique(values[indices])
        )
        if is_typical or len(indices) <= max(len(values) / 100, 1):
            return indices
    return no_indices


def mask_sentinels(rows: Rows, reader: RowReader, selection: slice | np.ndarray, key: str, name: str) -> None:
    """Replace the sentinels in the selected rows of the column `key` by NaN, and note the first."""
    values = rows.data[key]
    if len(indices := find_sentinels(values[selection])):
        indices = np.arange(len(rows))[selection][indices]
        location = (
            f"{reader.get_path(rows, indices[0])}, line {rows.meta['line'][indices[0]]}, channel {name!r}"
        )
        reader.diagnostics.notes.append(format_sentinel_note(location, values[indices[0]], len(indices)))
        values[indices] = np.nan


def format_sentinel_note(location: str, value: float, count: int) -> str:
    """Return the note on a channel's sentinels, of which the first is at `location`."""
    return (
        f"{location}: {value:g} is far from all other values, and is read as missing "
        f"({count:,} in this channel); --nodrop_sentinels keeps such values"
    )


def choose_offsets(channels: Sequence[np.ndarray], options: ImportOptions) -> tuple[float, ...]:
    """Return what to subtract from each channel before its cast to float32, or () if that is all 0."""
    if options.trained_on:
        return getattr(options.trained_on, "channel_offsets", ())
    offsets = []
    for values in channels:
        sample = _sample_values(values) if values.dtype != np.float32 else np.empty(0)
        is_lossy = len(sample) and 0 < sample.std() < 4 * np.spacing(np.float32(abs(np.median(sample))))
        offsets.append(float(np.median(sample)) if is_lossy else 0.0)
    return tuple(offsets) if any(offsets) else ()


def drop_repeated_rows(rows: Rows, reader: RowReader, channel_keys: list[str]) -> bool:
    """Drop the copies of rows within a domain. Return whether rows are also shared between domains."""
    boundaries, times = get_boundaries(rows), rows.meta["time"]
    if (has_same_time := times[1:] == times[:-1]).any():
        is_copy = has_same_time.copy()
        for values in map(rows.data.__getitem__, channel_keys):
            is_copy &= (values[1:] == values[:-1]) | (np.isnan(values[1:]) & np.isnan(values[:-1]))
        # Under a coarse clock, equal rows with equal times are different samples.
        lengths, copy_counts = np.diff(boundaries), count_in_streams(is_copy, boundaries)
        is_fine = (count_in_streams(has_same_time, boundaries) - copy_counts <= lengths / 20) & (
            copy_counts <= lengths / 2
        )
        is_copy = np.append(False, is_copy) & np.repeat(is_fine, lengths)
        is_copy[boundaries[:-1]] = False
        reader.diagnostics.drop_counts["rows that repeat the previous row"] = int(is_copy.sum())
        rows.select_rows(~is_copy)
    if reader.options.trained_on:
        return False
    hashes, first_rows, end_rows = hash_sequences([rows.data[key] for key in channel_keys])
    indices = (
        pl.Series(hashes).is_duplicated().arg_true().to_numpy()
        if (np.diff(np.sort(hashes)) == 0).any()
        else first_rows[:0]
    )
    if not len(indices):
        return False
    meta = {name: rows.meta[name][first_rows[indices]] for name in ("domain", "sensor", "file", "time")}
    sequences = pl.DataFrame({"hash": hashes[indices], "has_time": ~reader.is_timeless[meta["file"]], **meta})
    key = ("hash", "domain", "sensor")
    # A sequence that recurs within one file at other times is part of a periodic signal, and is kept.
    is_in_earlier_file = ~pl.struct(*key).is_first_distinct() & pl.struct(*key, "file").is_unique()
    has_earlier_time = ~pl.struct(*key, "time").is_first_distinct() & pl.col("has_time")
    is_copy = sequences.select(is_in_earlier_file | has_earlier_time).to_series().to_numpy()
    coverage = np.bincount(first_rows[indices[is_copy]], minlength=len(rows) + 1) - np.bincount(
        end_rows[indices[is_copy]], minlength=len(rows) + 1
    )
    is_dropped = coverage.cumsum()[:-1] > 0
    if is_dropped.any():
        reason = (
            "rows that repeat earlier rows of their domain, "
            f"first in {reader.get_path(rows, is_dropped.argmax())}"
        )
        reader.diagnostics.drop_counts[reason] = int(is_dropped.sum())
        rows.drop_rows(is_dropped)
    return sequences.n_unique(["hash", "domain"]) > sequences["hash"].n_unique()


def _sample_values(values: np.ndarray) -> np.ndarray:
    sample = values.flat[:: values.size // _MAX_PROBED_VALUES + 1]
    return sample[np.isfinite(sample)]
