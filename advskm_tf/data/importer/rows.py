"""Reading of tables into arrays that hold the rows of all files."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from advskm_tf.data.importer import numbers, times
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.header import (
    ROLES,
    SENSOR_COLUMN_NAME,
    Header,
    HeaderParser,
    format_columns,
    parse_time_unit,
)
from advskm_tf.data.importer.limits import require_within_limit
from advskm_tf.data.importer.name_normalization import MISSING_CODE, Vocabulary, create_label_vocabulary
from advskm_tf.data.importer.options import SECONDS_PER_UNIT, ImportOptions
from advskm_tf.data.importer.paths import InputFile, get_default_domains
from advskm_tf.data.importer.tables import Block, TableReader
from advskm_tf.utils.errors import UserError

# A text column with more distinct values in a sample cannot be an id of devices.
MAX_DEVICE_COUNT = 64
# The size is extrapolated from the first rows, so it is refused only this factor above the limit.
_ESTIMATE_MARGIN = 1.25


@dataclass
class Rows:
    """Equally long arrays. `data` is by column key, and `meta` has the following.

    - "file", "row" and "line": the file's index, the row's index among its data rows, and its line number.
    - "recording", "domain", "session", "sensor" and "label": codes. The first four identify a stream.
    - "burst": changes wherever rows are known not to be contiguous.
    - "time": in the file's unit.
    """

    meta: dict[str, np.ndarray]
    data: dict[str, np.ndarray]

    def __len__(self) -> int:
        return len(self.meta["file"])

    def select_rows(self, indices: np.ndarray) -> None:
        """Keep the rows of a mask or an index array, one array at a time to bound memory."""
        for arrays in (self.meta, self.data):
            for key in arrays:
                arrays[key] = arrays[key][indices]

    def drop_rows(self, is_dropped: np.ndarray) -> None:
        """Remove rows, such that no window spans them."""
        if is_dropped.any():
            self.meta["burst"] = np.cumsum(
                is_dropped | (np.diff(self.meta["burst"], prepend=0) != 0), dtype=np.int32
            )
            self.select_rows(~is_dropped)


@dataclass
class Column:
    """A candidate channel. Its invalid cells are an error only if it is selected as a channel."""

    name: str
    has_numbers: bool = False
    has_text: bool = False
    # Whether most cells were intended as numbers and are invalid, such as "9.8 m/s".
    is_malformed: bool = False
    first_error: str | None = None
    # The codes of a text column that may identify devices or sensors are stored as its data.
    vocabulary: Vocabulary = field(default_factory=lambda: Vocabulary("sessions"))

    def parse_cells(
        self, cells: pl.Series, number_format: numbers.NumberFormat, format_location: Callable[[int], str]
    ) -> np.ndarray | None:
        """Return a block's values or text codes, or None for other text. `format_location` takes a row."""
        step = len(cells) // 1000 + 1
        sample = cells.gather_every(step)
        values, invalid_rows = numbers.parse_numbers(sample, number_format)
        number_count = np.count_nonzero(~np.isnan(values))
        malformed_count = numbers.count_malformed_numbers(sample.gather(invalid_rows))
        is_text = len(invalid_rows) > number_count + 2 * malformed_count
        if is_text:
            invalid_rows = invalid_rows * step
        elif step > 1:
            values, invalid_rows = numbers.parse_numbers(cells, number_format)
        if len(invalid_rows) and not self.first_error:
            self.first_error = (
                f"{format_location(invalid_rows[0])}: "
                f"{numbers.format_parse_error(cells[int(invalid_rows[0])])}"
            )
        self.has_text |= bool(len(invalid_rows))
        if is_text:
            is_id = cells.dtype in (pl.String, pl.Categorical, pl.Enum) and (
                sample.n_unique() <= MAX_DEVICE_COUNT or SENSOR_COLUMN_NAME.fullmatch(self.name.lower())
            )
            return self.vocabulary.encode_cells(cells, self.name).astype(np.float32) if is_id else None
        self.has_numbers |= not np.isnan(values).all()
        self.is_malformed |= bool(malformed_count > number_count)
        return numbers.narrow_values(values)


class RowReader:
    """Reads tables, with codes that are shared between the files.

    With `tables` and some of its `blocks`, it reads only those.
    """

    def __init__(
        self,
        files: Sequence[InputFile],
        options: ImportOptions,
        diagnostics: Diagnostics,
        tables: TableReader | None = None,
        blocks: Sequence[Block] = (),
    ) -> None:
        self._blocks = blocks
        self.files, self.options, self.diagnostics = files, options, diagnostics
        self.vocabularies = {
            "domain": Vocabulary("domains"),
            "session": Vocabulary("sessions"),
            "sensor": Vocabulary("columns"),
            "label": create_label_vocabulary(options.missing_labels),
        }
        self.header_parser = HeaderParser(options)
        self.columns: dict[str, Column] = {}
        self.headers: dict[int, Header] = {}
        # For each file: the seconds per unit of its times, or NaN if unknown; and whether it has no times.
        self.time_units, self.is_timeless = np.full(len(files), np.nan), np.ones(len(files), bool)
        # For `predict`: the times as written, and the index of each file's first among them.
        self.time_cells: list[pl.Series] = []
        self.file_starts = np.empty(0, int)
        names = [getattr(options, f"{role}_column") for role in ROLES]
        self.tables = tables or TableReader(
            [file.path for file in files],
            options,
            [*filter(None, names), *options.channels, *options.sensors],
            diagnostics,
        )
        self._meta_parts: dict[str, list[np.ndarray]] = defaultdict(list)
        self._data_parts: dict[str, list[tuple[int, np.ndarray]]] = defaultdict(list)
        self._default_domains = (
            None if options.is_explicit("domain_column") else get_default_domains(files, options)
        )
        self._row_count = self._value_count = 0

    def read_rows(self) -> Rows:
        """Return the rows of all files, in order."""
        remaining_bytes = sum(file.path.stat().st_size for file in self.files)
        time_parser = times.TimeParser(self.options.time_format)
        for block in self._blocks or self.tables.read_blocks():
            if not len(block.line_numbers):
                continue
            if (first_file := block.file_indices[0]) not in self.headers:
                file = self.files[first_file]
                header = self.header_parser.parse_header(block, file.path, "sensor" in file.fields)
                number_format = numbers.NumberFormat.from_columns(
                    block.columns, block.separator, self.options
                )
            self.headers |= dict.fromkeys(np.unique(block.file_indices).tolist(), header)
            value_count = self._add_block(block, header, number_format, time_parser)
            remaining_bytes -= block.character_count
            if self.options.window and block.character_count > 2**20 and not self._blocks:
                estimate = self._value_count + value_count * remaining_bytes / block.character_count
                require_within_limit("values", int(estimate / _ESTIMATE_MARGIN), self.files[first_file].path)
        for index, file in enumerate(self.files):
            if index not in self.headers:
                raise UserError(f"{file.path} has no rows below its header")
        for pattern in self.header_parser.unused_renames:
            raise UserError(
                f"--rename: no file has exactly one column {pattern!r}; in {self.files[-1].path}, "
                f"{format_columns(header.names)}"
            )
        return self._concatenate_blocks(time_parser)

    def get_path(self, rows: Rows, index: int | np.integer) -> Path:
        """Return the file of one row."""
        return self.files[rows.meta["file"][index]].path

    def _add_block(
        self, block: Block, header: Header, number_format: numbers.NumberFormat, time_parser: times.TimeParser
    ) -> int:
        """Parse a block, and return the number of its numeric values."""
        format_location = partial(self.tables.format_location, block)
        file_indices, inverse = np.unique(block.file_indices, return_inverse=True)
        for role, vocabulary in self.vocabularies.items():
            if (index := header.role_indices.get(role)) is not None:
                origin = f"{self.files[file_indices[0]].path}, column {header.names[index]!r}"
                codes = vocabulary.encode_cells(block.columns[index], origin)
            else:
                codes = np.array([self._encode_field(role, i) for i in file_indices], np.int32)[inverse]
            self._meta_parts[role].append(codes)
        self._meta_parts["file"].append(block.file_indices.astype(np.int32))
        self._meta_parts["line"].append(block.line_numbers.astype(np.int32))
        value_count = 0
        for key, index in header.other_indices.items():
            column = self.columns.setdefault(key, Column(header.names[index]))
            values = column.parse_cells(block.columns[index], number_format, partial(format_location, index))
            if values is not None:
                self._data_parts[key].append((self._row_count, values))
                value_count += len(values) * column.has_numbers
        time_cells = pl.repeat(None, len(inverse), dtype=pl.String, eager=True)
        if (index := header.role_indices.get("time")) is not None:
            time_cells = block.columns[index]
            is_date = time_parser.add_cells(
                time_cells, self._row_count, number_format, partial(format_location, index)
            )
            self.is_timeless[file_indices] = False
            unit = SECONDS_PER_UNIT.get(self.options.time_unit or "") or parse_time_unit(header.names[index])
            self.time_units[file_indices] = 1 if is_date else unit or np.nan
            for other_index in header.repeated_time_indices:
                for row in (block.columns[other_index] != time_cells).arg_true()[:1]:
                    raise UserError(
                        f"{format_location(index, row)}: columns of this name hold different times; "
                        "save each channel as a file"
                    )
        if self.options.trained_on:
            self.time_cells.append(time_cells.cast(pl.String).alias("time"))
        self._row_count, self._value_count = self._row_count + len(inverse), self._value_count + value_count
        require_within_limit("values", self._value_count, self.files[file_indices[-1]].path)
        return value_count

    def _encode_field(self, role: str, file_index: int) -> int:
        """Return the code of a role that has no column in the file. Without a session, its code is -2."""
        file = self.files[file_index]
        name = (
            self._default_domains[file_index]
            if role == "domain" and self._default_domains
            else file.fields.get(role)
        )
        if name is None or (role == "label" and self.options.trained_on):
            return -2 if role == "session" else MISSING_CODE
        return self.vocabularies[role].add_name(name, file.path)

    def _concatenate_blocks(self, time_parser: times.TimeParser) -> Rows:
        meta = {name: np.concatenate(self._meta_parts.pop(name)) for name in list(self._meta_parts)}
        data = {}
        for key in list(self._data_parts):
            parts = self._data_parts.pop(key)
            data[key] = np.full(self._row_count, np.nan, np.result_type(*{part.dtype for _, part in parts}))
            for start, part in parts:
                data[key][start : start + len(part)] = part
        boundaries = self.file_starts = np.searchsorted(meta["file"], np.arange(len(self.files) + 1))
        meta["time"] = time_parser.get_times(boundaries)
        meta["row"] = np.arange(self._row_count, dtype=np.int32) - boundaries.astype(np.int32)[meta["file"]]
        keys: dict[str, int] = {}
        meta["recording"] = np.array(
            [keys.setdefault(file.recording_key, len(keys)) for file in self.files], np.int32
        )[meta["file"]]
        is_break = meta["row"] == 0
        for index in np.flatnonzero(self.is_timeless).tolist():
            self.time_units[index] = 1 / self.tables.sample_rates.get(index, np.nan)
            # Blank lines separate captures, unless they follow most rows.
            if (
                len(steps := np.diff(meta["line"][boundaries[index] : boundaries[index + 1]]))
                and steps.max() > 1
            ):
                is_break[boundaries[index] + 1 : boundaries[index + 1]] = steps > np.median(steps)
        if burst_count := np.count_nonzero(is_break) - len(self.files):
            self.diagnostics.notes.append(
                f"blank lines or repeated headers, which no window spans: {burst_count:,}"
            )
        meta["burst"] = np.cumsum(is_break, dtype=np.int32)
        return Rows(meta, data)
