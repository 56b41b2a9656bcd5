"""Extraction of windows from tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from advskm_tf.data.block_splits import compute_run_offsets
from advskm_tf.data.importer import channels, cleaning, resampling, streams
from advskm_tf.data.importer.clocks import Clocks, measure_clocks
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.header import format_columns
from advskm_tf.data.importer.label_ranges import apply_label_ranges
from advskm_tf.data.importer.name_normalization import (
    MISSING_CODE,
    find_unlabeled_in_labeled_domains,
    get_natural_sort_key,
)
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.paths import InputFile
from advskm_tf.data.importer.rows import RowReader, Rows
from advskm_tf.data.importer.window_index import WindowIndex, WindowSet
from advskm_tf.utils.errors import UserError


def extract_windows(
    files: Sequence[InputFile], options: ImportOptions, diagnostics: Diagnostics
) -> WindowIndex:
    """Read tables into windows that span no two recordings, domains or sessions, and no gap."""
    if options.window is None:
        raise UserError("--window is required: the number of rows in one window")
    reader = RowReader(files, options, diagnostics)
    return index_rows(reader.read_rows(), reader)


def index_rows(rows: Rows, reader: RowReader, allow_empty: bool = False) -> WindowIndex:
    """Index the windows of `rows`. Afterwards `rows.meta` describes the samples, and has "is_usable"."""
    files, options, diagnostics = reader.files, reader.options, reader.diagnostics
    assert options.window
    sampled, clocks, has_shared_samples = _read_samples(rows, reader)
    rows.meta, rows.data = sampled.meta, sampled.data
    names = list(rows.data)
    is_usable = rows.meta["is_usable"] = np.ones(len(rows), bool)
    for name, values in (*rows.data.items(), ("the time column", rows.meta["time"])):
        is_missing = is_usable & ~np.isfinite(values)
        diagnostics.drop_counts[f"rows with a missing value in {name}"] += int(np.count_nonzero(is_missing))
        is_usable &= ~is_missing
    source_windows, target_windows = _locate_windows(rows, is_usable, options.window, options, diagnostics)
    if not len(target_windows) and not allow_empty:
        reasons = "; ".join([*diagnostics.format_drops(), *diagnostics.notes])
        raise UserError(f"no window of {options.window} contiguous rows fits in {files[0].path} ({reasons})")

    offsets = cleaning.choose_offsets(list(rows.data.values()), options)
    samples = np.empty((len(names), max(len(rows), options.window)), np.float32)
    for channel, name, offset in zip(samples, names, offsets or [0] * len(names), strict=True):
        channel[: len(rows)] = rows.data.pop(name) - np.float64(offset) if offset else rows.data.pop(name)
    origins = _get_origins(rows, reader, target_windows.starts)
    label_names, headers = reader.vocabularies["label"].get_names(), reader.headers.values()
    time_column = next(
        (header.names[header.role_indices["time"]] for header in headers if "time" in header.role_indices),
        None,
    )
    step = clocks.output_step
    diagnostics.notes += [
        note for role in ("domain", "label") for note in reader.vocabularies[role].format_notes()
    ]
    return WindowIndex(
        np.lib.stride_tricks.sliding_window_view(samples, options.window, axis=1).transpose(1, 2, 0),
        source_windows,
        target_windows,
        origins,
        reader.vocabularies["domain"].get_names(),
        label_names,
        sorted(range(len(label_names)), key=lambda code: get_natural_sort_key(label_names[code])),
        names,
        diagnostics,
        {
            **(
                {"sample_rate": float(f"{1 / step:.9g}")}
                if step and clocks.is_in_seconds
                else {"time_step": step}
            ),
            "channel_offsets": offsets,
            "has_shared_samples": has_shared_samples,
        },
        {
            "stride": options.stride or options.window,
            "time_column": time_column or options.time_column,
            "rename": [f"{old}={new}" for old, new in reader.header_parser.renames.items()],
        },
    )


def _get_origins(rows: Rows, reader: RowReader, starts: np.ndarray) -> pl.DataFrame:
    """Return `WindowIndex.origins` for the windows that begin at the samples `starts`."""
    assert reader.options.window
    files, row_numbers, lasts = rows.meta["file"], rows.meta["row"], starts + reader.options.window - 1
    origins = pl.DataFrame(
        {"file": files[starts], "start": row_numbers[starts], "end": row_numbers[lasts] + 1}
    )
    if reader.time_cells and not reader.is_timeless.all():
        cells = pl.concat(reader.time_cells)
        ends = np.where(rows.meta["is_continuous"][lasts] & (lasts + 1 < len(rows)), lasts + 1, lasts)
        time, end_time = (
            cells.gather(reader.file_starts[files[samples]] + row_numbers[samples]).str.strip_chars()
            for samples in (starts, ends)
        )
        origins = origins.with_columns(time=time, end_time=end_time)
    return origins


def _read_samples(rows: Rows, reader: RowReader) -> tuple[Rows, Clocks, bool]:
    """Return the channels at one rate, the clocks, and whether samples are shared between domains."""
    options = reader.options
    has_label_column = any("label" in header.role_indices for header in reader.headers.values())
    if options.label_column and not (
        has_label_column or options.labels or reader.vocabularies["label"].get_names()
    ):
        columns = format_columns(reader.headers[0].names)
        raise UserError(
            f"no file has the column {options.label_column!r}; in {reader.files[0].path}, {columns}"
        )
    streams.order_rows(rows, reader)
    if options.labels:
        apply_label_ranges(rows, reader, Path(options.labels))
    sensor_rows = channels.group_sensor_rows(rows)
    sensor_channels, names = channels.select_channels(rows, reader, sensor_rows)
    keys = list(dict.fromkeys(key for keys in sensor_channels.values() for key in keys.values()))
    streams.require_one_device(rows, reader, keys)
    rows.data = {key: rows.data[key] for key in keys}
    for sensor, keys_by_name in sensor_channels.items() if options.drop_sentinels else ():
        for name, key in keys_by_name.items():
            cleaning.mask_sentinels(rows, reader, sensor_rows[sensor], key, name)
    # A sensor without a channel must not set the rate.
    if unused_sensors := [sensor for sensor, keys_by_name in sensor_channels.items() if not keys_by_name]:
        rows.select_rows(~np.isin(rows.meta["sensor"], unused_sensors))
        sensor_channels = {sensor: keys for sensor, keys in sensor_channels.items() if keys}
    has_shared_samples = cleaning.drop_repeated_rows(rows, reader, keys)
    resampling.separate_sparse_channels(rows, sensor_channels)
    clocks = measure_clocks(rows, reader)
    _require_inherited_columns(rows, reader, clocks)
    if clocks.is_in_seconds and not options.path_pattern:
        streams.require_distinct_times(rows, reader, clocks.boundaries, clocks.units)
    return resampling.join_streams(rows, reader, clocks, sensor_channels, names), clocks, has_shared_samples


def _require_inherited_columns(rows: Rows, reader: RowReader, clocks: Clocks) -> None:
    """A file may lack the import's domain or session column only if its times show one device."""
    options = reader.options
    for role in ("domain", "session"):
        name = getattr(options, f"{role}_column")
        if not name or all(
            role in header.role_indices or role in reader.files[index].fields
            for index, header in reader.headers.items()
        ):
            continue
        step_count = len(rows) - len(clocks.steps)
        advancing_count = streams.count_in_streams(np.diff(rows.meta["time"]) > 0, clocks.boundaries).sum()
        is_too_fast = clocks.needs_resampling & (clocks.steps < (clocks.output_step or 0))
        has_rate = options.trained_on and (
            options.trained_on.sample_rate or getattr(options.trained_on, "time_step", None)
        )
        if (
            not has_rate
            or reader.is_timeless.any()
            or advancing_count < 0.9 * step_count
            or is_too_fast.any()
        ):
            raise UserError(
                f"{reader.files[0].path} lacks the import's {role} column {name!r}, "
                f"so it may interleave several {role}s; "
                f"name its column with --{role}_column, or pass --{role}_column= if it holds one"
            )


def _locate_windows(
    rows: Rows, is_usable: np.ndarray, window_length: int, options: ImportOptions, diagnostics: Diagnostics
) -> tuple[WindowSet, WindowSet]:
    """Return the windows of a source and of a target. A target window has a label if all its rows do."""
    labels, domains, stride = rows.meta["label"], rows.meta["domain"], options.stride or window_length
    is_same_label = labels[1:] == labels[:-1]
    label_runs = np.cumsum(np.append(False, ~is_same_label), dtype=np.int32)

    def index_windows(is_usable: np.ndarray, is_continuous: np.ndarray) -> WindowSet:
        segment_starts = np.flatnonzero(np.append(True, ~(is_continuous & is_usable[1:] & is_usable[:-1])))
        segment_lengths = np.diff(segment_starts, append=len(is_usable)) * is_usable[segment_starts]
        window_counts = np.maximum((segment_lengths - window_length) // stride + 1, 0)
        segment_ids = np.repeat(np.arange(len(segment_starts)), window_counts)
        starts = segment_starts[segment_ids] + stride * compute_run_offsets(segment_ids)
        has_one_label = label_runs[starts] == label_runs[starts + window_length - 1]
        return WindowSet(
            starts,
            domains[starts],
            np.where(has_one_label, labels[starts], MISSING_CODE),
            segment_ids,
            starts,
        )

    target_windows = index_windows(is_usable, rows.meta["is_continuous"][:-1])
    if options.drop_unlabelled:
        is_dropped = is_usable & find_unlabeled_in_labeled_domains(labels, domains)
        diagnostics.drop_counts["rows without a label"] = int(is_dropped.sum())
        is_usable = is_usable & ~is_dropped
    source_windows = index_windows(is_usable, rows.meta["is_continuous"][:-1] & is_same_label)
    covered_count = np.minimum(
        np.diff(source_windows.starts, append=len(rows) + window_length), window_length
    ).sum()
    diagnostics.drop_counts["rows in no complete window between label changes and gaps"] = int(
        is_usable.sum() - covered_count
    )
    return source_windows, target_windows
