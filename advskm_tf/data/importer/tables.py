"""Streaming of tables in blocks of rows. A large file gives many blocks, and small files share one."""

import codecs
import csv
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import polars as pl

from advskm_tf.data.importer import containers
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.layout import WHITESPACE, Layout, detect_layout, parse_metadata_rate
from advskm_tf.data.importer.limits import LIMITS, require_within_limit
from advskm_tf.data.importer.name_normalization import get_column_key, normalize_name
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.utils.errors import UserError

BLOCK_CHARACTERS = 2**24
BLOCK_CELLS = 2**21
HEADER_SEARCH_LINES = 200
_NUMBER = re.compile(r"-?[\d.]+([eE][-+]?\d+)?")


@dataclass(frozen=True)
class Block:
    """Non-empty rows, each with the index of its file and its line number there, from 1."""

    header: Sequence[str]
    columns: list[pl.Series]
    file_indices: np.ndarray
    line_numbers: np.ndarray
    # Unset for binary formats.
    separator: str | None = None
    character_count: int = 0


class _Text(NamedTuple):
    layout: Layout
    file_index: int
    first_line: int
    text: str


@dataclass
class TableReader:
    """Reads text, Parquet and container files. `expected_names` are columns by which a header is found."""

    files: Sequence[Path]
    options: ImportOptions
    expected_names: Collection[str]
    diagnostics: Diagnostics
    # By file index, the rate in Hz that a file's metadata states.
    sample_rates: dict[int, float] = field(default_factory=dict)
    # Layouts by the indices of their data and header, and then by the form of their first lines.
    _layouts: dict[tuple[int, int | None], dict[str, Layout]] = field(default_factory=dict)

    def read_blocks(self) -> Iterator[Block]:
        """Yield the rows of all files, in order."""
        for suffix, indices in groupby(
            range(len(self.files)), lambda index: self.files[index].suffix.lower()
        ):
            if suffix in (".parquet", ".pq"):
                yield from (block for index in indices for block in self._read_parquet(index))
            elif suffix in containers.CONTAINER_SUFFIXES:
                yield from map(self._read_container, indices)
            else:
                yield from map(
                    self._parse_texts,
                    _batch_texts(text for index in indices for text in self._read_texts(index)),
                )

    def format_location(self, block: Block, column_index: int, row_index: int) -> str:
        """Return the file, line and column of a cell of `block`, for an error message."""
        file, unit = self.files[block.file_indices[row_index]], "line" if block.separator else "row"
        return f"{file}, {unit} {block.line_numbers[row_index]}, column {block.header[column_index]!r}"

    def _name_columns(self, column_count: int, file: Path) -> Sequence[str]:
        """Return the names of columns without a header. A target may lack a label column that is last."""
        names = self.options.columns or [str(number) for number in range(1, column_count + 1)]
        is_label_last = self.options.trained_on or get_column_key(names[-1]) == get_column_key(
            self.options.label_column or ""
        )
        if column_count not in (len(names), len(names) - bool(is_label_last)):
            raise UserError(
                f"{file} has {column_count} columns and no header, but --columns names {len(names)}"
            )
        return names[:column_count]

    def _read_parquet(self, index: int) -> Iterator[Block]:
        file, first_row = self.files[index], 1
        try:
            scan = pl.scan_parquet(file.absolute(), glob=False)
            header = list(map(normalize_name, scan.collect_schema().names()))
            require_within_limit("columns", len(header), file)
            require_within_limit("values", scan.select(pl.len()).collect().item() * len(header), file)
            for frame in scan.collect_batches(chunk_size=BLOCK_CELLS // max(len(header), 1)):
                yield Block(
                    header, frame.get_columns(), np.full(len(frame), index), first_row + np.arange(len(frame))
                )
                first_row += len(frame)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"{file} cannot be read as a table: {str(error).splitlines()[0]}") from error

    def _read_container(self, index: int) -> Block:
        """Return the longest variables as columns. The longer axis of a matrix is time."""
        file = self.files[index]
        arrays = containers.load_arrays(file, self.options.encoding)
        if rate := containers.pop_sample_rate(arrays):
            self.sample_rates[index] = rate
        if any(array.ndim > 2 for array in arrays.values()):
            raise UserError(f"{file} holds windows, which cannot be imported together with tables")
        lengths = {
            name: max(array.shape, default=1)
            for name, array in arrays.items()
            if array.size and array.dtype.kind in "fiubUS"
        }
        requested_lengths = [
            length
            for name, length in lengths.items()
            if get_column_key(name) in map(get_column_key, self.options.channels)
        ]
        row_count = max(requested_lengths or lengths.values(), default=0)
        if row_count < 2:
            raise UserError(
                f"{file} has no numeric vector or matrix; it has {', '.join(arrays)[:500] or 'nothing'}"
            )
        columns: dict[str, np.ndarray] = {}
        for name, array in arrays.items():
            if lengths.get(name) == 1:
                columns[name] = np.repeat(array, row_count)
            elif lengths.get(name) != row_count:
                self.diagnostics.excluded_columns[name] = (
                    f"its shape {array.shape} does not have {row_count:,} samples"
                )
            else:
                vectors = array.reshape(row_count, -1).T if len(array) == row_count else array
                require_within_limit("columns", len(columns) + len(vectors), file)
                numbered = (
                    [f"{name}_{number}" for number in range(1, len(vectors) + 1)]
                    if len(vectors) > 1
                    else [name]
                )
                columns |= zip(
                    numbered if name else self._name_columns(len(vectors), file), vectors, strict=True
                )
        series = [
            pl.Series(
                values.astype(
                    float if values.dtype.kind == "f" else str if values.dtype.kind in "US" else np.int64
                )
            )
            for values in columns.values()
        ]
        return Block(list(columns), series, np.full(row_count, index), np.arange(1, row_count + 1))

    def _read_texts(self, index: int) -> Iterator[_Text]:
        file, encoding = self.files[index], self.options.encoding
        try:
            with file.open(encoding=encoding) as stream:
                start = stream.buffer.peek()  # type: ignore[attr-defined]
                if (
                    start[:512].count(0) > 2
                    and not re.match("utf.?(16|32)", encoding.lower())
                    and not start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
                ):
                    raise UserError(
                        f"{file} is a binary file of an unknown kind; convert it to CSV, Parquet, "
                        f"{', '.join(containers.CONTAINER_SUFFIXES[:4])}"
                    )
                head = [line for _ in range(HEADER_SEARCH_LINES) if (line := _read_line(file, stream))]
                layout = self._get_layout(file, head)
                if rate := parse_metadata_rate(
                    head[: layout.header_index if layout.header else layout.start]
                ):
                    self.sample_rates[index] = rate
                text, first_line = "".join(head[layout.start :]), layout.start + 1
                while text := text + stream.read(BLOCK_CHARACTERS) + _read_line(file, stream):
                    if '"' in text and text.count('"') % 2:
                        text += _read_to_closing_quote(file, stream, text, first_line)
                    yield _Text(layout, index, first_line, text if text.endswith("\n") else text + "\n")
                    text, first_line = "", first_line + text.count("\n")
        except UnicodeError as error:
            raise UserError(
                f"{file} is not {encoding} text; save it as CSV in UTF-8, "
                "or pass its encoding, as in --encoding=cp1252 or --encoding=utf-16"
            ) from error
        except csv.Error as error:
            raise UserError(f"{file} cannot be read as a table: {error}") from error

    def _get_layout(self, file: Path, head: list[str]) -> Layout:
        """Detect the layout, unless an earlier file has the same header, and similar first lines."""

        def get_key(start: int, header_index: int | None) -> str:
            lines = enumerate(head[: start + 2])
            return "".join(line if index == header_index else _NUMBER.sub("0", line) for index, line in lines)

        for position, layouts in self._layouts.items():
            if layout := layouts.get(get_key(*position)):
                return layout
        if (layout := detect_layout(head, self.expected_names)) is None:
            raise UserError(f"{file} has no header and no rows of numbers")
        require_within_limit("columns", layout.column_count, file)
        position = layout.start, layout.header_index
        self._layouts.setdefault(position, {})[get_key(*position)] = layout
        return layout

    def _parse_texts(self, texts: list[_Text]) -> Block:
        layout, file = texts[0].layout, self.files[texts[0].file_index]
        text = "".join(part.text for part in texts)
        character_count = len(text)
        if layout.has_terminator:
            text = pl.Series([text]).str.replace_all(r"(?m);+[ \t]*$", "").item()
        if layout.separator == WHITESPACE:
            text = (
                pl.Series([text]).str.replace_all(r"[ \t]{2,}|\t", " ").str.replace_all(r"(?m)^ ", "").item()
            )
        try:
            frame = pl.read_csv(
                # The newline keeps polars from reading the first cell as a compressed file's magic number.
                b"\n" + text.encode(),
                has_header=False,
                separator=layout.separator,
                # One extra column detects rows that have too many cells.
                schema={str(index): pl.String for index in range(layout.column_count + 1)},
                missing_columns="insert",
                extra_columns="ignore",
                truncate_ragged_lines=True,
            ).slice(1)
        except pl.exceptions.PolarsError as error:
            raise UserError(f"{file} cannot be read as a table: {str(error).splitlines()[0]}") from error
        lines = np.arange(len(frame))
        if '"' in text and text.count("\n") > len(frame):
            newline_counts = frame.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True)))
            lines[1:] += newline_counts.to_series().to_numpy().cumsum(dtype=int)[:-1]
        text_starts = np.cumsum([0, *(part.text.count("\n") for part in texts[:-1])])
        text_indices = np.searchsorted(text_starts, lines, "right") - 1
        file_indices = np.array([part.file_index for part in texts])[text_indices]
        lines += ([part.first_line for part in texts] - text_starts)[text_indices]
        *columns, extra_column = frame.get_columns()
        for row in np.flatnonzero(_is_nonempty(extra_column))[:1]:
            raise UserError(
                f"{self.files[file_indices[row]]}, line {lines[row]}: "
                f"more cells than the table's {layout.column_count} columns"
            )
        has_content = _is_nonempty(columns[0])
        for column in columns[1:]:
            if not has_content.all():
                has_content = has_content | _is_nonempty(column)
        # A header is repeated where captures or exports were concatenated.
        for column, name in zip(columns[-2:], layout.header[-2:], strict=False):
            if name and not _NUMBER.fullmatch(name) and len(rows := (column == name).arg_true()):
                rows = rows.filter(
                    columns[0].gather(rows).fill_null("").str.strip_chars("\ufeff ") == layout.header[0]
                )
                has_content = has_content & ~np.isin(np.arange(len(column)), rows)
        if not has_content.all():
            columns = [column.filter(has_content) for column in columns]
        header = layout.header or self._name_columns(layout.column_count, file)
        return Block(
            header, columns, file_indices[has_content], lines[has_content], layout.separator, character_count
        )


def _batch_texts(texts: Iterator[_Text]) -> Iterator[list[_Text]]:
    """Group consecutive texts that have one layout and one decimal mark, up to the size of a block."""
    for _, group in groupby(
        texts, lambda part: (part.layout, part.layout.separator != "," and "," in part.text[:200])
    ):
        batch, size = [], 0
        for part in group:
            batch.append(part)
            if (size := size + len(part.text)) >= BLOCK_CHARACTERS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch


def _read_line(file: Path, stream: TextIO) -> str:
    line = stream.readline(LIMITS["characters in a line"] + 1)
    require_within_limit("characters in a line", len(line), file)
    return line


def _read_to_closing_quote(file: Path, stream: TextIO, text: str, first_line: int) -> str:
    remainder = ""
    while len(remainder) < LIMITS["characters in a line"] and (line := _read_line(file, stream)):
        remainder += line
        if line.count('"') % 2:
            return remainder
    line_number = max(
        number for number, line in enumerate(text.split("\n"), first_line) if line.count('"') % 2
    )
    raise UserError(f"{file}, line {line_number}: a quotation mark is not closed")


def _is_nonempty(cells: pl.Series) -> np.ndarray:
    return (cells.str.strip_chars().str.len_bytes() > 0).fill_null(False).to_numpy()
