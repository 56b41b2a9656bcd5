"""Resampling of streams to one rate, and the join of a recording's sensors on time."""

from collections import defaultdict
from functools import lru_cache
from itertools import pairwise

import numpy as np

from advskm_tf.data.importer.clocks import RATE_TOLERANCE, Clocks
from advskm_tf.data.importer.limits import require_within_limit
from advskm_tf.data.importer.name_normalization import MISSING_CODE
from advskm_tf.data.importer.rows import RowReader, Rows
from advskm_tf.utils.errors import UserError

# By sensor code, the column key of each channel name.
SensorChannels = dict[int, dict[str, str]]

_FILTER_ORDER = 8
# The low-pass filter's cutoff, as a fraction of the output's Nyquist frequency.
_CUTOFF = 0.8
# A step back of more samples than this starts another recording.
_MAX_BACKWARD_STEPS = 10
_CHUNK_VALUES = 2**22


def resample_values(
    times: np.ndarray, values: np.ndarray, new_times: np.ndarray, step_ratio: float
) -> np.ndarray:
    """Evaluate `values` [time, ...] at `new_times`, whose step is `step_ratio` times that of `times`."""
    from scipy.interpolate import make_interp_spline
    from scipy.signal import sosfiltfilt

    if step_ratio > 1 + RATE_TOLERANCE:
        padding = min(len(times) - 1, round(3 * _FILTER_ORDER * step_ratio))
        values = sosfiltfilt(_design_filter(round(step_ratio, 3)), values, axis=0, padlen=padding)
    spline = make_interp_spline(times, values, min(3, len(times) - 1), check_finite=False)
    return spline(new_times)


def separate_sparse_channels(rows: Rows, sensor_channels: SensorChannels) -> None:
    """Give a sensor code of their own to columns that are filled only in every second row or fewer."""
    keys = list(dict.fromkeys(key for channels in sensor_channels.values() for key in channels.values()))
    if len(sensor_channels) > 1 or not any(np.isnan(rows.data[key]).mean() > 0.01 for key in keys):
        return
    masks = {key: ~np.isnan(rows.data[key]) for key in keys}
    groups: dict[bytes, dict[str, str]] = defaultdict(dict)
    files, (channels,) = rows.meta["file"], sensor_channels.values()
    is_split = np.zeros(files.max() + 1, bool)
    for mask in masks.values():
        isolated_counts = np.bincount(files[:-1], mask[:-1] & ~mask[1:], len(is_split))
        is_split |= (isolated_counts > 0.4 * np.bincount(files, mask, len(is_split))) & (isolated_counts > 2)
    if not is_split.any():
        return
    is_sparse = is_split[files]
    for name, key in channels.items():
        groups[np.packbits(masks[key] & is_sparse).tobytes()][name] = key
    parts = [
        np.flatnonzero(~is_sparse),
        *(np.flatnonzero(masks[next(iter(group.values()))] & is_sparse) for group in groups.values()),
    ]
    first_code = max(sensor_channels) + 1
    rows.select_rows(np.concatenate(parts))
    rows.meta["sensor"] = np.repeat(
        np.arange(first_code - 1, first_code + len(groups), dtype=np.int32), list(map(len, parts))
    )
    sensor_channels |= enumerate(groups.values(), first_code)


def join_streams(
    rows: Rows, reader: RowReader, clocks: Clocks, sensor_channels: SensorChannels, names: list[str]
) -> Rows:
    """Return rows that have every channel, by name, at one rate. Their metadata gains "is_continuous"."""
    rows.meta["is_continuous"] = clocks.is_continuous
    if len(sensor_channels) == 1 and not clocks.needs_resampling.any():
        (channels,) = sensor_channels.values()
        return Rows(rows.meta, {name: rows.data[channels[name]] for name in names})
    starts, recordings = clocks.boundaries[:-1], defaultdict(list)
    spans = np.diff(clocks.boundaries) * clocks.steps / (clocks.output_step or 1)
    require_within_limit("values", int(spans.sum() * len(names) / len(sensor_channels)), "the resampled rows")
    for stream, start in enumerate(starts):
        recordings[tuple(rows.meta[key][start] for key in ("recording", "domain", "session"))].append(stream)
    joiner = _Joiner(rows, reader, clocks, sensor_channels, names)
    parts = [part for streams in recordings.values() for part in joiner.join_recording(streams)]
    if not parts:
        raise UserError(f"the sensors of {reader.files[0].path} have no rows at the same time")
    joined = Rows({key: np.concatenate([part.meta[key] for part in parts]) for key in rows.meta}, {})
    for name in names:
        joined.data[name] = np.concatenate([part.data.pop(name) for part in parts])
    return joined


class _Joiner:
    """Joins the streams of one recording at a time."""

    def __init__(
        self, rows: Rows, reader: RowReader, clocks: Clocks, sensor_channels: SensorChannels, names: list[str]
    ) -> None:
        self._rows, self._reader, self._clocks = rows, reader, clocks
        self._sensor_channels, self._names = sensor_channels, names

    def join_recording(self, streams: list[int]) -> list[Rows]:
        rows, clocks = self._rows, self._clocks
        streams = sorted(streams, key=lambda stream: -clocks.steps[stream])
        slices = [slice(*clocks.boundaries[stream : stream + 2]) for stream in streams]
        file, channels = self._reader.get_path(rows, slices[0].start), list(map(self._get_channels, slices))
        if absent_names := [name for name in self._names if not any(name in keys for keys in channels)]:
            domain = self._reader.vocabularies["domain"].get_names()[rows.meta["domain"][slices[0].start]]
            raise UserError(
                f"the recording of {domain} in {file} has no channel {absent_names[0]!r}; add its file, "
                "or select others with --channels"
            )
        times = [rows.meta["time"][part] for part in slices]
        if not clocks.needs_resampling[streams].any() and all(
            np.array_equal(times[0], other, equal_nan=True) for other in times[1:]
        ):
            joined = Rows({key: values[slices[0]] for key, values in rows.meta.items()}, {})
            joined.data = {
                name: rows.data[key][part]
                for part, keys in zip(slices, channels, strict=True)
                for name, key in keys.items()
            }
            joined.meta["is_continuous"] = np.all([rows.meta["is_continuous"][part] for part in slices], 0)
            joined.meta["label"] = _merge_labels([rows.meta["label"][part] for part in slices])
            return [joined]
        files = rows.meta["file"][[part.start for part in slices]]
        if (
            len(set(files)) > 1
            and np.isnan(self._reader.time_units[files][self._reader.is_timeless[files]]).any()
        ):
            raise UserError(
                f"{file} and the other sensors of its recording have no times, and different numbers of rows"
            )
        passes = [self._split_at_restarts(stream, part) for stream, part in zip(streams, slices, strict=True)]
        if len(set(map(len, passes))) > 1:
            raise UserError(
                f"time restarts in only some sensors of {file}; separate its recordings with --session_column"
            )
        return list(
            filter(None, (self._resample_streams(streams, parts) for parts in zip(*passes, strict=True)))
        )

    def _get_channels(self, part: slice) -> dict[str, str]:
        return self._sensor_channels[self._rows.meta["sensor"][part.start]]

    def _split_at_restarts(self, stream: int, part: slice) -> list[slice]:
        steps = np.diff(self._rows.meta["time"][part]) * self._clocks.units[stream]
        restarts = np.flatnonzero(steps < -_MAX_BACKWARD_STEPS * self._clocks.steps[stream]) + part.start + 1
        return [slice(*pair) for pair in pairwise([part.start, *restarts, part.stop])]

    def _list_segments(self, stream: int, part: slice) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the row indices and increasing times of each run of complete rows without a gap."""
        rows, step = self._rows, self._clocks.steps[stream]
        is_valid = np.logical_and.reduce(
            np.isfinite(
                [
                    rows.meta["time"][part],
                    *(rows.data[key][part] for key in self._get_channels(part).values()),
                ]
            )
        )
        is_linked = rows.meta["is_continuous"][part][:-1] & is_valid[1:] & is_valid[:-1]
        segments = []
        for indices in np.split(np.arange(part.start, part.stop), np.flatnonzero(~is_linked) + 1):
            times = rows.meta["time"][indices] * self._clocks.units[stream]
            # A time that nearly equals the next was written late, or by a coarse clock, and is estimated.
            trusted = np.flatnonzero(np.diff(times, append=np.inf) > step / 4)
            if len(trusted) > 1:
                offsets = np.arange(len(times))
                segments.append(
                    (
                        indices,
                        np.interp(offsets, trusted, times[trusted])
                        - np.maximum(trusted[0] - offsets, 0) * step,
                    )
                )
        return segments

    def _resample_streams(self, streams: list[int], parts: tuple[slice, ...]) -> Rows | None:
        """Evaluate every stream on a regular grid over the segments of the first, which is the slowest."""
        rows, clocks = self._rows, self._clocks
        step = clocks.output_step or clocks.steps[streams].max()
        segments = [self._list_segments(stream, part) for stream, part in zip(streams, parts, strict=True)]
        if not all(segments):
            return None
        grids = [
            times[0] + step * np.arange(int((times[-1] - times[0]) / step + 1.01)) for _, times in segments[0]
        ]
        grid = np.concatenate(grids)
        grid = grid[grid == np.maximum.accumulate(grid)]
        data: dict[str, np.ndarray] = {}
        nearest_rows, segment_ids = np.full((2, len(streams), len(grid)), -1)
        for position, stream in enumerate(streams):
            channels, stream_step = self._get_channels(parts[position]), clocks.steps[stream]
            data |= {name: np.full(len(grid), np.nan, rows.data[key].dtype) for name, key in channels.items()}
            for segment_id, (indices, times) in enumerate(segments[position]):
                covered = slice(
                    *np.searchsorted(grid, [times[0] - stream_step / 4, times[-1] + stream_step / 4])
                )
                segment_ids[position, covered] = segment_id
                nearest_rows[position, covered] = indices[
                    np.searchsorted((times[1:] + times[:-1]) / 2, grid[covered])
                ]
                names, chunk_size = list(channels), _CHUNK_VALUES // len(indices) + 1
                for start in range(0, len(names), chunk_size):
                    chunk = names[start : start + chunk_size]
                    values = np.stack([rows.data[channels[name]][indices] for name in chunk], 1, dtype=float)
                    values = resample_values(
                        times - times[0], values, grid[covered] - times[0], step / stream_step
                    )
                    for name, column in zip(chunk, values.T, strict=True):
                        data[name][covered] = column
        is_covered = segment_ids.min(0) >= 0
        self._reader.diagnostics.drop_counts["resampled rows at which a sensor has no data"] += int(
            (~is_covered).sum()
        )
        joined = Rows({key: values[nearest_rows[0]] for key, values in rows.meta.items()}, data)
        joined.meta["label"] = _merge_labels(list(rows.meta["label"][nearest_rows]))
        joined.meta["is_continuous"] = np.append((np.diff(segment_ids) == 0).all(0), False)
        joined.select_rows(is_covered)
        return joined


def _merge_labels(labels: list[np.ndarray]) -> np.ndarray:
    """Return each row's label where the sensors that have one agree."""
    merged = np.max(labels, 0)
    return np.where(
        np.all([(codes == merged) | (codes == MISSING_CODE) for codes in labels], 0), merged, MISSING_CODE
    )


@lru_cache
def _design_filter(step_ratio: float) -> np.ndarray:
    from scipy.signal import butter

    return butter(_FILTER_ORDER, _CUTOFF / step_ratio, output="sos")
