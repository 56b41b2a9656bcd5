"""Tables of labels: time ranges that a user typed, and the windows that `suggest` lists."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from advskm_tf.data.importer import numbers
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.name_normalization import get_column_key, get_value_key
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.tables import Block, TableReader
from advskm_tf.data.importer.times import TimeParser
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.spreadsheet import escape_formula, unescape_formula


@dataclass(frozen=True)
class LabelBlock:
    """Rows of a table of labels, and the index of the column of each role."""

    table: TableReader
    block: Block
    indices: dict[str, int]

    @property
    def cells(self) -> pl.DataFrame:
        """Each row's line, file, domain and label, and whether it is a window from `suggest`."""
        texts = {role: self.get_text(role) for role in ("file", "domain", "label")}
        names = {role: [unescape_formula(text) for text in texts[role]] for role in ("file", "domain")}
        is_window = self.get_text("predicted").str.strip_chars() != ""
        return pl.DataFrame({"line": self.block.line_numbers, **texts, **names, "is_window": is_window})

    def select_rows(self, mask: pl.Series) -> "LabelBlock":
        """Return the rows of `mask`."""
        block, rows = self.block, mask.to_numpy()
        columns = [column.filter(mask) for column in block.columns]
        return replace(
            self,
            block=replace(
                block,
                columns=columns,
                file_indices=block.file_indices[rows],
                line_numbers=block.line_numbers[rows],
            ),
        )

    def parse_integers(self, role: str) -> pl.Series:
        """Return a column as integers, with null for other cells. A spreadsheet may have added separators."""
        text = self.get_text(role).str.strip_chars().str.replace(r"[.,]0{1,2}$", "")
        is_grouped = text.str.contains(r"^\d{1,3}([.,'\s]\d{3})+$")
        return (
            text.str.replace_all(r"\D", "")
            .zip_with(is_grouped, text)
            .cast(pl.Int64, strict=False)
            .alias(role)
        )

    def parse_times(self, role: str) -> np.ndarray:
        """Return a column as times, in the unit of the recordings' own."""
        block, options, index = self.block, self.table.options, self.indices[role]
        parser = TimeParser(options.time_format)
        number_format = numbers.NumberFormat.from_columns(block.columns, block.separator, options)
        parser.add_cells(
            block.columns[index], 0, number_format, partial(self.table.format_location, block, index)
        )
        return parser.get_times(np.array([0, len(block.line_numbers)]), is_absolute=True)

    def get_text(self, role: str) -> pl.Series:
        """Return a column's cells, which are empty if the table lacks it."""
        if role not in self.indices:
            return pl.repeat("", len(self.block.line_numbers), eager=True)
        return self.block.columns[self.indices[role]].cast(pl.String).fill_null("")


def read_label_blocks(path: Path, options: ImportOptions, diagnostics: Diagnostics) -> Iterator[LabelBlock]:
    """Yield the rows of a table that has at least one, and the columns start, end and label."""
    aliases: dict[str, list[str]] = {
        "start": ["start", "start time", "begin", "from", "onset"],
        "end": ["end", "end time", "stop", "to", "offset"],
        "label": [options.label_column or "", "label", "class"],
        "file": ["file"],
        "domain": [options.domain_column or "", "domain"],
        "predicted": ["predicted"],
    }
    expected_names = [name for names in aliases.values() for name in names if name]
    table, is_empty = TableReader([path], replace(options, columns=()), expected_names, diagnostics), True
    for block in table.read_blocks():
        keys = list(map(get_column_key, block.header))
        indices = {
            role: keys.index(key)
            for role, names in aliases.items()
            for name in names[::-1]
            if name and (key := get_column_key(name)) in keys
        }
        if not indices.keys() >= {"start", "end", "label"}:
            raise UserError(
                f"{path} needs the columns start, end and label; it has {', '.join(block.header)[:500]}"
            )
        if len(block.line_numbers):
            is_empty = False
            yield LabelBlock(table, block, indices)
    if is_empty:
        raise UserError(f"{path} has no rows below its header")


def read_labeled_rows(path: Path, options: ImportOptions) -> pl.DataFrame:
    """Return the rows that have a label, as text that a spreadsheet does not evaluate."""
    table = pl.concat(
        pl.DataFrame(
            {role: [escape_formula(text) or None for text in block.get_text(role)] for role in block.indices}
        )
        for block in read_label_blocks(path, options, Diagnostics())
    )
    return table.cast(pl.String).drop_nulls("label")


def has_labels(path: Path) -> bool:
    """Return whether `path` holds anything but a table of `suggest` that is not filled in."""
    try:
        blocks = list(read_label_blocks(path, ImportOptions(), Diagnostics()))
    except UserError:
        return bool(path.stat().st_size)
    return any((block.cells["label"] != "").any() for block in blocks)


def get_file_keys(path: Path) -> set[str]:
    """Return the comparison keys of the names by which a table may refer to `path`. "" means any file."""
    return set(map(get_value_key, ("", path.stem, path.name, str(path), str(path.resolve()))))
