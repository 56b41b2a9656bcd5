"""The order of rows. A stream is the rows of one sensor, in one recording, domain and session."""

import numpy as np

from advskm_tf.data.importer.header import SENSOR_COLUMN_NAME
from advskm_tf.data.importer.name_normalization import MISSING_CODE
from advskm_tf.data.importer.rows import MAX_DEVICE_COUNT, RowReader, Rows
from advskm_tf.utils.errors import UserError

_STREAM_KEYS = ("recording", "domain", "session", "sensor")
_MAX_PROBED_ROWS, _MAX_PROBED_STREAMS = 100_000, 100
_MIN_UNIX_TIME = 1e9


def get_boundaries(rows: Rows) -> np.ndarray:
    """Return the first row of each run of one stream, and the row count."""
    is_start = np.ones(len(rows) + 1, bool)
    is_start[1:-1] = np.any([rows.meta[key][1:] != rows.meta[key][:-1] for key in _STREAM_KEYS], 0)
    return np.flatnonzero(is_start)


def order_rows(rows: Rows, reader: RowReader) -> None:
    """Make each stream's rows consecutive and chronological, and number those that have no time."""
    is_unassigned = (rows.meta["domain"] == MISSING_CODE) | (rows.meta["session"] == MISSING_CODE)
    reader.diagnostics.drop_counts["rows without a domain or session"] = int(is_unassigned.sum())
    if is_unassigned.all():
        raise UserError(f"no row of {reader.files[0].path} has a domain and a session")
    rows.drop_rows(is_unassigned)
    _group_streams(rows)
    if key := _find_sensor_column(rows, reader):
        column, sensors = reader.columns.pop(key), reader.vocabularies["sensor"]
        codes = np.array(
            [*(sensors.add_name(name, column.name) for name in column.vocabulary.get_names()), MISSING_CODE],
            np.int32,
        )
        rows.meta["sensor"] = codes[np.nan_to_num(rows.data.pop(key), nan=MISSING_CODE).astype(int)]
        reader.diagnostics.notes.append(f"column {column.name} names each row's sensor or channel")
        _group_streams(rows)
    boundaries = get_boundaries(rows)
    times, lengths = rows.meta["time"], np.diff(boundaries)
    # Rows are never sorted by time: that would interleave two recordings whose times both start at 0.
    forward_counts, backward_counts = (
        count_in_streams(compare(times[1:], times[:-1]), boundaries) for compare in (np.greater, np.less)
    )
    if (is_reversed := backward_counts > 3 * forward_counts).any():
        order = np.arange(len(rows))
        rows.select_rows(
            np.where(
                np.repeat(is_reversed, lengths),
                np.repeat(boundaries[:-1] + boundaries[1:] - 1, lengths) - order,
                order,
            )
        )
    if reader.is_timeless.any():
        offsets = np.arange(len(rows)) - np.repeat(boundaries[:-1], lengths)
        np.copyto(rows.meta["time"], offsets, where=reader.is_timeless[rows.meta["file"]])


def count_in_streams(mask: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    """Count, for each stream, the true entries of a mask of the steps from each row to the next."""
    mask = np.append(mask, False)
    mask[boundaries[1:] - 1] = False
    return np.add.reduceat(mask, boundaries[:-1], dtype=np.int32)


def require_one_device(rows: Rows, reader: RowReader, channel_keys: list[str]) -> None:
    """Raise `UserError` if a stream interleaves the rows of several devices."""
    boundaries, times = get_boundaries(rows), rows.meta["time"]
    lengths = np.diff(boundaries)
    is_stalled = count_in_streams(times[1:] <= times[:-1], boundaries) > lengths / 5
    is_suspect = is_stalled.copy()
    id_keys = [key for key in rows.data if key not in channel_keys]
    for key in id_keys:
        if not reader.columns[key].has_numbers:
            is_suspect |= count_in_streams(np.abs(np.diff(rows.data[key])) > 0, boundaries) > lengths / 5
    for stream in np.flatnonzero(is_suspect & (lengths >= 8))[:_MAX_PROBED_STREAMS]:
        probe = slice(boundaries[stream], min(boundaries[stream + 1], boundaries[stream] + _MAX_PROBED_ROWS))
        file, stream_times = reader.get_path(rows, probe.start), times[probe]
        signals = [rows.data[key][probe] for key in channel_keys]
        stalled_count = int(np.sum(np.diff(stream_times) <= 0))
        for key in id_keys:
            ids = rows.data[key][probe]
            if not 1 < len(np.unique(ids)) <= min(MAX_DEVICE_COUNT, len(ids) / 4):
                continue
            order = np.argsort(ids, kind="stable")
            separates_times = (
                is_stalled[stream] and np.sum(np.diff(stream_times[order]) <= 0) < stalled_count / 2
            )
            if separates_times or _is_smoother(signals, order):
                raise UserError(
                    f"{file} interleaves the values of column {reader.columns[key].name!r}; pass it as "
                    "--domain_column or --session_column if they are separate devices, or as --sensor_column "
                    "to join them as channels"
                )
        period = round(len(stream_times) / (len(stream_times) - stalled_count))
        order = np.argsort(np.arange(len(stream_times)) % period, kind="stable")
        if 1 < period <= 8 and len(stream_times) >= 32 and _is_smoother(signals, order):
            raise UserError(
                f"{file} has {period} rows for each time, which seem to be of different devices; name their "
                "column with --domain_column or --session_column, "
                "or pass --time_column= if they are one signal"
            )


def require_distinct_times(rows: Rows, reader: RowReader, boundaries: np.ndarray, units: np.ndarray) -> None:
    """Raise `UserError` if two files of one domain, session and sensor cover the same dates and times."""
    starts = boundaries[:-1]
    begins, ends = rows.meta["time"][starts] * units, rows.meta["time"][boundaries[1:] - 1] * units
    keys = np.stack([rows.meta[name][starts] for name in ("domain", "session", "sensor")])
    order = np.lexsort((begins, *keys))
    first, second = order[:-1], order[1:]
    is_simultaneous = (begins[first] > _MIN_UNIX_TIME) & (begins[second] < (begins[first] + ends[first]) / 2)
    for index in np.flatnonzero(is_simultaneous & (keys[:, first] == keys[:, second]).all(0))[:1]:
        raise UserError(
            f"{reader.get_path(rows, starts[first[index]])} and "
            f"{reader.get_path(rows, starts[second[index]])} cover "
            "the same times of one domain; pass --path_pattern with {sensor} to join them as channels, "
            "or with {session} if they are separate devices"
        )


def _is_smoother(signals: list[np.ndarray], order: np.ndarray) -> bool:
    """Return whether putting the rows in `order` halves the total variation of a signal."""
    with np.errstate(over="ignore"):
        return any(
            np.nansum(np.abs(np.diff(values[order]))) < np.nansum(np.abs(np.diff(values))) / 2
            for values in signals
        )


def _group_streams(rows: Rows) -> None:
    starts = get_boundaries(rows)[:-1]
    keys = np.zeros(len(starts), np.int64)
    for name in _STREAM_KEYS:
        codes = rows.meta[name][starts]
        keys = np.unique(keys * (int(codes.max()) + 3) + codes + 2, return_inverse=True)[1]
    if keys.max() + 1 < len(keys):
        rows.select_rows(np.argsort(np.repeat(keys, np.diff(starts, append=len(rows))), kind="stable"))


def _find_sensor_column(rows: Rows, reader: RowReader) -> str | None:
    """Return the key of a text column that is named as a long table's, and whose values share their times."""
    if (rows.meta["sensor"] != MISSING_CODE).any():
        return None
    for key in filter(SENSOR_COLUMN_NAME.fullmatch, rows.data):
        # Beside other columns than "value", a name may be a person's.
        if reader.columns[key].has_numbers or (key in ("name", "key") and "value" not in rows.data):
            continue
        boundaries = get_boundaries(rows)
        start = np.argmax(rows.data[key] >= 0)
        stream = slice(start, boundaries[np.searchsorted(boundaries, start, "right")])
        codes, times = rows.data[key][stream], rows.meta["time"][stream]
        is_first = codes == codes[0]
        if is_first.all():
            continue
        if np.isnan(times).all():
            is_interleaved = "value" in rows.data or np.mean(codes[1:] != codes[:-1]) > 0.2
        else:
            first_times, other_times = times[is_first], times[~is_first]
            is_interleaved = (
                np.mean((other_times >= np.nanmin(first_times)) & (other_times <= np.nanmax(first_times)))
                > 0.5
            )
        if is_interleaved:
            return key
    return None
