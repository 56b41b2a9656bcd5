"""Parsing of cells as numbers, with either decimal mark."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from advskm_tf.data.importer.name_normalization import MISSING_TOKENS
from advskm_tf.data.importer.options import ImportOptions

_DECIMAL_COMMA = r"^\s*[-+−]?\d*,\d+([eE][-+]?\d+)?\s*$"
_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*$"
_THOUSANDS_OR_DECIMAL = r"^\s*[-+−]?[1-9]\d{0,2},\d{3}\s*$"
_SPACED_THOUSANDS = r"^[-+]?\d{1,3}([\s'’]\d{3})+([.,]\d*)?$"
_MALFORMED_NUMBER = r"^\W*\d+([\s,.']\d{3})*([.,]\d+)?\D{0,6}$"


@dataclass(frozen=True)
class NumberFormat:
    """The decimal mark of a file."""

    has_decimal_comma: bool
    # Whether --decimal was given. Only then is the other mark in 1,234 read as a thousands separator.
    is_explicit: bool = False

    @classmethod
    def from_columns(
        cls, columns: Iterable[pl.Series], separator: str | None, options: ImportOptions
    ) -> "NumberFormat":
        """Return the format that `options.decimal` names, or else the one inferred from `columns`."""
        heads = [column.head(1000) for column in columns if column.dtype == pl.String]
        cells = pl.concat(heads) if heads else pl.Series(dtype=pl.String)

        def find_decimals(has_comma: bool) -> pl.Series:
            text = cells if has_comma else cells.str.replace_many([",", "."], [".", ","])
            return text.filter(text.str.contains(_DECIMAL_COMMA))

        if options.decimal:
            has_comma = options.decimal == "comma"
            # The import's mark is not applied to a file that plainly has the other.
            if (
                options.is_explicit("decimal")
                or find_decimals(not has_comma).str.contains(_THOUSANDS_OR_DECIMAL).all()
            ):
                return cls(has_comma, is_explicit=True)
        decimals = find_decimals(has_comma=True)
        return cls(
            bool(len(decimals))
            and (separator == ";" or not decimals.str.contains(_THOUSANDS_OR_DECIMAL).all())
        )


def is_missing(cells: pl.Series) -> pl.Series:
    """Return a mask of the string cells that are null or one of MISSING_TOKENS."""
    return cells.str.strip_chars().str.to_lowercase().is_in(MISSING_TOKENS).fill_null(True)


def parse_numbers(cells: pl.Series, number_format: NumberFormat) -> tuple[np.ndarray, np.ndarray]:
    """Return float64 values, NaN where missing or invalid, and the row indices of the invalid cells."""
    if cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.Null):
        return cells.cast(pl.Float64).to_numpy(), np.empty(0, int)
    if cells.dtype != pl.String:
        return np.full(len(cells), np.nan), cells.is_not_null().arg_true().to_numpy()
    if number_format.has_decimal_comma:
        cells = cells.str.replace_many([",", "."], [".", ","])
    values = cells.cast(pl.Float64, strict=False)
    # Each pass receives only the cells that the cheaper passes before it could not parse.
    for normalize_cells in (_strip_padding, lambda text: _normalize_numbers(text, number_format.is_explicit)):
        rows = (values.is_null() & cells.is_not_null()).arg_true()
        if rows.is_empty():
            break
        values = values.scatter(rows, normalize_cells(cells.gather(rows)).cast(pl.Float64, strict=False))
    rows = values.is_null().arg_true()
    return values.to_numpy(), rows.filter(~is_missing(cells.gather(rows))).to_numpy()


def narrow_values(values: np.ndarray) -> np.ndarray:
    """Return float32, unless the steps are tiny beside the values. Values beyond its range become NaN."""
    values = np.where(np.abs(values) <= np.finfo(np.float32).max, values, np.nan)
    head = values[:1000][np.isfinite(values[:1000])]
    is_precise = len(head) > 1 and np.median(np.abs(np.diff(head))) < 1e-4 * np.median(np.abs(head))
    return values if is_precise else values.astype(np.float32)


def count_malformed_numbers(cells: pl.Series) -> int:
    """Count the invalid cells that were intended as numbers, such as "(1.5)", "9.8 m/s" or "1,234"."""
    return int(cells.str.contains(_MALFORMED_NUMBER).sum()) if cells.dtype == pl.String else 0


def format_parse_error(cell: object) -> str:
    """Return the error message, with its remedy, for a cell that `parse_numbers` found invalid."""
    text = str(cell).strip()[:60]
    if re.match(_THOUSANDS_OR_DECIMAL, text.replace(".", ",")):
        return (
            f"{text!r} has a decimal mark or a thousands separator; pass --decimal=point or --decimal=comma"
        )
    return f"{text!r} is not a number; correct or empty the cell, or omit its column from --channels"


def _strip_padding(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars(' \t\xa0";')


def _normalize_numbers(cells: pl.Series, is_explicit: bool) -> pl.Series:
    """Remove thousands separators, and use an ASCII minus and a decimal point. Ambiguous cells are null."""
    cell = pl.first().str.replace("−", "-", literal=True)
    return (
        _strip_padding(cells)
        .to_frame()
        .select(
            pl.when(cell.str.contains(_THOUSANDS_OR_DECIMAL) & pl.lit(not is_explicit))
            .then(None)
            .when(cell.str.contains(_THOUSANDS))
            .then(cell.str.replace_all(",", "", literal=True))
            .when(cell.str.contains(_SPACED_THOUSANDS))
            .then(cell.str.replace_all(r"[\s'’]", "").str.replace(",", ".", literal=True))
            .otherwise(cell.str.replace(",", ".", literal=True))
        )
        .to_series()
    )
