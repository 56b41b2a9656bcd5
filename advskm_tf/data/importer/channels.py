"""Selection of the signal columns. A counter, timestamp or id would leak the recording order to a model."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from advskm_tf.data.importer.header import format_columns
from advskm_tf.data.importer.name_normalization import (
    MISSING_CODE,
    get_column_key,
    group_indices,
    match_names,
)
from advskm_tf.data.importer.resampling import SensorChannels
from advskm_tf.data.importer.rows import RowReader, Rows
from advskm_tf.data.importer.streams import get_boundaries
from advskm_tf.data.types import Sensors
from advskm_tf.utils.errors import UserError

_METADATA_NAME = re.compile(
    r"\b(u?u?id|idx|index|unnamed|no|nr|num|number|row|counter|sample|seq|sequence|frame|packet|tick|ticks"
    r"|t|ts|time|timestamp|date|epoch|millis|subject|user|person|participant|session|trial|experiment|run"
    r"|label|class|target|code)\b"
)
SensorRows = dict[int, slice | np.ndarray]


def group_sensor_rows(rows: Rows) -> SensorRows:
    """Return the rows of each sensor code."""
    codes = rows.meta["sensor"]
    if (codes == codes[0]).all():
        return {int(codes[0]): slice(None)}
    return {**group_indices(codes)}


def select_channels(
    rows: Rows, reader: RowReader, sensor_rows: SensorRows
) -> tuple[SensorChannels, list[str]]:
    """Return the columns that each sensor contributes, and the channel names in order."""
    options, candidates = reader.options, _list_candidates(rows, reader, sensor_rows)
    names = list(candidates)
    column_names = [reader.columns[parts[0][1]].name for parts in candidates.values()]

    def find_names(pattern: str) -> list[str]:
        if not (indices := match_names(pattern, names) or match_names(pattern, column_names)):
            raise UserError(
                f"{reader.files[0].path} has no column {pattern!r}; {format_columns(reader.headers[0].names)}"
            )
        return [names[index] for index in indices]

    required_names = [
        name for pattern in (*options.channels, *options.sensors) for name in find_names(pattern)
    ]
    is_in_stream = np.ones(len(rows), bool)
    is_in_stream[get_boundaries(rows)[:-1]] = False
    selected = list(dict.fromkeys(name for pattern in options.channels for name in find_names(pattern)))
    for name in () if options.channels else names:
        parts = [(sensor_rows[sensor], key) for sensor, key in candidates[name]]
        if name not in required_names and (
            reason := _get_exclusion_reason(rows, reader, parts, is_in_stream)
        ):
            reader.diagnostics.excluded_columns[name] = reason
        else:
            selected.append(name)
    if not selected:
        reasons = "; ".join(
            f"{name}: {reason}" for name, reason in reader.diagnostics.excluded_columns.items()
        )[:500]
        raise UserError(f"no signal column was detected ({reasons or 'no candidates'}); see --channels")
    sensor_channels: SensorChannels = {sensor: {} for sensor in sensor_rows}
    for name in selected:
        for sensor, key in candidates[name]:
            if reader.columns[key].first_error:
                raise UserError(reader.columns[key].first_error)
            sensor_channels[sensor][name] = key
    for sensor, channels in sensor_channels.items():
        _require_columns(
            reader,
            np.flatnonzero(np.bincount(rows.meta["file"][sensor_rows[sensor]])),
            set(channels.values()),
        )
    return sensor_channels, selected


def resolve_sensors(channel_names: Sequence[str], patterns: Sequence[str]) -> Sensors:
    """Return the x, y and z channel index of each sensor, given patterns that match three each."""
    indices = find_channel_indices(channel_names, patterns, "--sensors")
    if len(indices) % 3:
        raise UserError(
            f"--sensors takes a multiple of 3 channels, the x, y and z of each sensor, not {len(indices)}"
        )
    return tuple(zip(indices[::3], indices[1::3], indices[2::3], strict=True))


def find_channel_indices(channel_names: Sequence[str], patterns: Sequence[str], origin: object) -> list[int]:
    """Return the indices in `channel_names` that `patterns` match. `origin` is for error messages."""
    indices = []
    for pattern in patterns:
        if not (matches := match_names(pattern, channel_names)):
            raise UserError(
                f"{origin}: no channel {pattern!r}; the channels are {', '.join(channel_names)[:500]}"
            )
        indices += matches
    if len(set(indices)) < len(indices):
        raise UserError(f"{origin}: duplicate channel name")
    return indices


def _list_candidates(
    rows: Rows, reader: RowReader, sensor_rows: SensorRows
) -> dict[str, list[tuple[int, str]]]:
    """Return the sensors and column keys of each possible channel. A shared column is named by its sensor."""
    keys_by_sensor = {
        sensor: [
            key
            for key, column in reader.columns.items()
            if len(sensor_rows) == 1 or (column.has_numbers and not np.isnan(rows.data[key][indices]).all())
        ]
        for sensor, indices in sensor_rows.items()
    }
    sensor_counts = Counter(key for keys in keys_by_sensor.values() for key in keys)
    sensor_names, spellings = reader.vocabularies["sensor"].get_names(), dict[str, str]()
    candidates = defaultdict(list)
    for sensor, keys in keys_by_sensor.items():
        for key in keys:
            name = reader.columns[key].name
            if sensor != MISSING_CODE and sensor_counts[key] > 1:
                name = (
                    sensor_names[sensor]
                    if key == "value" or len(keys) == 1
                    else f"{sensor_names[sensor]} {name}"
                )
            candidates[spellings.setdefault(get_column_key(name), name)].append((sensor, key))
    for key in reader.columns.keys() - sensor_counts.keys():
        reader.diagnostics.excluded_columns[reader.columns[key].name] = "text"
    return candidates


def _require_columns(reader: RowReader, file_indices: np.ndarray, keys: set[str]) -> None:
    for index in file_indices:
        for key in sorted(keys - reader.headers[index].other_indices.keys())[:1]:
            other_index = next(
                other for other, header in reader.headers.items() if key in header.other_indices
            )
            raise UserError(
                f"{reader.files[index].path} has no column {reader.columns[key].name!r}, "
                f"which {reader.files[other_index].path} has; "
                f"{format_columns(reader.headers[index].names)}. Match the names with --rename=OLD=NEW or "
                "with wildcards in "
                "--channels, or join one file per sensor with {sensor} in --path_pattern"
            )


def _get_exclusion_reason(
    rows: Rows, reader: RowReader, parts: list[tuple[slice | np.ndarray, str]], is_in_stream: np.ndarray
) -> str | None:
    column = reader.columns[parts[0][1]]
    has_metadata_name = _METADATA_NAME.search(
        get_column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column.name))
    )
    if column.is_malformed:
        return "text" if has_metadata_name else None
    if not column.has_numbers:
        return "text" if column.has_text else "empty"
    values, labels, domains, is_in_stream = (
        np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
        for arrays in zip(
            *(
                [
                    array[indices]
                    for array in (rows.data[key], rows.meta["label"], rows.meta["domain"], is_in_stream)
                ]
                for indices, key in parts
            ),
            strict=True,
        )
    )
    if not (is_finite := np.isfinite(values)).all():
        stream_ids = np.cumsum(~is_in_stream, dtype=np.int32)[is_finite]
        values, labels, domains, is_in_stream = (
            values[is_finite],
            labels[is_finite],
            domains[is_finite],
            np.diff(stream_ids, prepend=-1) == 0,
        )
    with np.errstate(over="ignore"):
        steps = np.where(is_in_stream[1:], np.diff(values), 0)
    step_count, is_integer = np.count_nonzero(is_in_stream), not (np.floor(values) < values).any()
    increase_count, decrease_count = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if not (change_count := increase_count + decrease_count):
        return "constant"
    monotonic_fraction = max(increase_count, decrease_count) / change_count
    if monotonic_fraction >= 0.99 or (is_integer and np.count_nonzero(steps == 1) > 0.6 * step_count):
        return "a counter, timestamp or id: monotonic, or increments by 1"
    if is_integer and change_count * (reader.options.window or 1) < step_count:
        return "an id or setting: integers that change less than once per window"
    if has_metadata_name and (is_integer or monotonic_fraction >= 0.75):
        return "a counter, timestamp or id, by its name"
    if 2 * change_count >= step_count:
        return None
    changed_rows = np.flatnonzero((steps != 0) & (np.maximum(labels[1:], labels[:-1]) != MISSING_CODE))
    changed_domains = set(np.unique(domains[changed_rows]))
    free_domains = set(np.unique(domains[changed_rows[labels[changed_rows] == labels[changed_rows + 1]]]))
    # Otherwise the channels would depend on whether the target has labels.
    if free_domains and free_domains != changed_domains:
        raise UserError(
            f"column {column.name!r} changes only with the label in some domains; "
            "select the signals with --channels"
        )
    return "changes only with the label" if changed_domains and not free_domains else None
