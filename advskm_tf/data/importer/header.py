"""The renaming of columns, and the choice of the column that has each role."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from advskm_tf.data.importer.name_normalization import get_column_key, match_names
from advskm_tf.data.importer.options import SECONDS_PER_UNIT, ImportOptions
from advskm_tf.data.importer.tables import Block
from advskm_tf.utils.errors import UserError

ROLES = ("domain", "session", "sensor", "label", "time")
# The column of a long table that names each row's quantity.
SENSOR_COLUMN_NAME = re.compile(
    r"kind|variable|channel|signal|axis|measurement|metric|parameter|tag|name|key|sensor( ?type| ?name)?"
)
_UNIT = r"[(\[]?(s|secs?|seconds|ms|millis|milliseconds|us|μs|micros|ns|nanos|min|h)[)\]]?"
# In order of preference.
_TIME_COLUMN_NAMES = [
    re.compile(rf"(time|time ?stamp|date ?time)( ?{_UNIT})?"),
    re.compile(r"date"),
    re.compile(
        rf"(t|epoch|elapsed( time)?)\b ?{_UNIT}|time ?(stamp)? ?[(\[].*|seconds elapsed|x value|millis"
    ),
]
_UNIT_ALIASES = {
    "sec": "s",
    "secs": "s",
    "seconds": "s",
    "millis": "ms",
    "milliseconds": "ms",
    "μs": "us",
    "micros": "us",
    "nanos": "ns",
}


@dataclass(frozen=True)
class Header:
    """A table's column names after renaming, and the indices of the columns by their use."""

    names: list[str]
    role_indices: dict[str, int]
    # The columns that have no role, by column key.
    other_indices: dict[str, int]
    # Further columns with the time column's name, as LabVIEW writes one for each channel.
    repeated_time_indices: list[int]


class HeaderParser:
    """Applies the options to headers, and records the name that each wildcard gave its channel."""

    def __init__(self, options: ImportOptions) -> None:
        self.options = options
        self.renames = dict(rule.rpartition("=")[::2] for rule in options.rename)
        self.unused_renames = set(self.renames) if options.is_explicit("rename") else set()

    def parse_header(self, block: Block, file: object, has_sensors: bool) -> Header:
        """Return the header of `file`. `has_sensors` says that its path names a sensor."""
        options, raw_names, names = self.options, block.header, list(block.header)
        for pattern, name in self.renames.items():
            indices = match_names(pattern, raw_names)
            is_named = re.search(r"[*?]", pattern) and match_names(name, raw_names)
            if len(indices) == 1 and not is_named:
                names[indices[0]] = name
            self.unused_renames -= {pattern} if len(indices) == 1 else set()
        keys = list(map(get_column_key, names))

        def find_column(name: str) -> int:
            if keys.count(get_column_key(name)) != 1:
                quantifier = "more than one" if get_column_key(name) in keys else "no"
                raise UserError(f"{file} has {quantifier} column {name!r}; {format_columns(names)}")
            return keys.index(get_column_key(name))

        role_indices = {
            role: keys.index(get_column_key(name))
            if role == "time" and get_column_key(name) in keys
            else find_column(name)
            for role in ROLES
            if (name := getattr(options, f"{role}_column"))
            and (get_column_key(name) in keys or (role != "label" and options.is_explicit(f"{role}_column")))
        }
        requested_keys = set(map(get_column_key, (*options.channels, *options.sensors)))
        for index in role_indices.values():
            if keys[index] in requested_keys or list(role_indices.values()).count(index) > 1:
                raise UserError(f"column {names[index]!r} is given two roles")
        if "time" not in role_indices and options.time_column != "":
            free_indices = [
                i
                for i, key in enumerate(keys)
                if key not in requested_keys and i not in role_indices.values()
            ]
            time_indices = [
                i for pattern in _TIME_COLUMN_NAMES for i in free_indices if pattern.fullmatch(keys[i])
            ]
            # A spreadsheet rounds Unix times to a few distinct values, and keeps an elapsed time.
            counts = {index: block.columns[index].head(1000).n_unique() for index in time_indices}
            for index in [index for index in time_indices if 2 * counts[index] >= max(counts.values())][:1]:
                role_indices["time"] = index
        role_keys = {keys[index] for index in role_indices.values()}
        other_names = [name if key not in role_keys else "" for name, key in zip(names, keys, strict=True)]
        for pattern in (*options.channels, *options.sensors):
            if re.search(r"[*?]", pattern) and len(indices := match_names(pattern, other_names)) == 1:
                name = self.renames.setdefault(pattern, names[indices[0]])
                names[indices[0]], other_names[indices[0]], keys[indices[0]] = (
                    name,
                    name,
                    get_column_key(name),
                )
        indices = [index for index, name in enumerate(other_names) if name]
        if options.channels and not (
            has_sensors or "sensor" in role_indices or any(map(SENSOR_COLUMN_NAME.fullmatch, keys))
        ):
            requested = {index for pattern in options.channels for index in match_names(pattern, other_names)}
            # A wide table's other columns are not read. A narrow one's may be ids of interleaved devices.
            indices = [
                index
                for index in indices
                if index in requested or (len(indices) < 32 and keys.count(keys[index]) == 1)
            ]
        time_key = keys[role_indices["time"]] if "time" in role_indices else None
        repeated_indices = [index for index, key in enumerate(keys) if key == time_key][1:]
        return Header(
            names,
            role_indices,
            {keys[index]: find_column(names[index]) for index in indices},
            repeated_indices,
        )


def parse_time_unit(name: str) -> float | None:
    """Return the seconds per unit that a time column's name states, as in `time (ms)` or `time_ns`."""
    words = re.findall(r"[^\W\d]+", get_column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))
    return next(filter(None, (SECONDS_PER_UNIT.get(_UNIT_ALIASES.get(word, word)) for word in words)), None)


def format_columns(names: Sequence[str]) -> str:
    """Return the end of an error message that lists a file's columns."""
    if list(names) == [str(number) for number in range(1, len(names) + 1)]:
        return f"it has no header, so its columns are numbered 1 to {len(names)}; name them with --columns"
    return f"its columns are {', '.join(names)[:500]}"
