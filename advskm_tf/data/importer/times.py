"""Parsing of the time column: numbers keep their unit, and dates and times become seconds."""

import re
from collections.abc import Callable
from itertools import pairwise

import numpy as np
import polars as pl

from advskm_tf.data.importer import numbers
from advskm_tf.utils.errors import UserError

_TIME_FORMATS = ("%H:%M:%S%.f", "%H:%M:%S%.f%#z", "%H:%M:%S%.f %Z", "%I:%M:%S%.f %p", "%H:%M", "%I:%M %p")
# Commas are replaced by points before these are applied. %y precedes %Y, which also matches two digits.
_DATE_FORMATS = (
    *("%d.%m.%y", "%d.%m.%Y", "%d-%b-%y", "%d-%b-%Y", "%d %B %Y", "%B %d. %Y", "%B %d %Y"),
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d"),
)
_DAY_FIRST_FORMATS = ("%d/%m/%y", "%d/%m/%Y", "%d-%m-%y", "%d-%m-%Y")
_MONTH_FIRST_FORMATS = ("%m/%d/%y", "%m/%d/%Y", "%m-%d-%y", "%m-%d-%Y")
_STARTS_WITH_DAY_OR_MONTH = r"^\d\d?[-/]\d"


def _build_datetime_formats(date_formats: tuple[str, ...]) -> list[str]:
    suffixes = [separator + time_format for time_format in _TIME_FORMATS for separator in (" ", "T", ". ")]
    return [date_format + suffix for suffix in [*suffixes, ""] for date_format in date_formats]


class TimeParser:
    """Parses time columns block by block.

    A date such as 01/02/2024 is parsed both day-first and month-first, until its whole file has been read
    and the valid interpretation is known.
    """

    def __init__(self, time_format: str | None) -> None:
        self._time_format = time_format
        # The first row of each block, and its times in each interpretation.
        self._blocks: list[tuple[int, list[np.ndarray]]] = []
        self._ambiguity_error = ""

    def add_cells(
        self,
        cells: pl.Series,
        first_row: int,
        number_format: numbers.NumberFormat,
        format_location: Callable[[int], str],
    ) -> bool:
        """Parse one block of cells, and return whether they are dates or times rather than numbers."""
        cells = cells.cast(pl.String) if cells.dtype in (pl.Categorical, pl.Enum) else cells
        sample = cells.drop_nulls().head(100)
        is_numeric = not self._time_format and 2 * len(
            numbers.parse_numbers(sample, number_format)[1]
        ) <= len(sample)
        if cells.dtype.is_temporal():
            results = [(_convert_to_seconds(cells), np.empty(0, int))]
        elif is_numeric:
            results = [numbers.parse_numbers(cells, number_format)]
        else:
            results = self._parse_text(cells.cast(pl.String).str.strip_chars(), format_location)
        if len(invalid_rows := min((rows for _, rows in results), key=len)):
            cell = cells[int(invalid_rows[0])]
            message = f"{str(cell)[:60]!r} is not a time; correct it, or pass --time_format"
            raise UserError(
                f"{format_location(invalid_rows[0])}: "
                f"{numbers.format_parse_error(cell) if is_numeric else message}"
            )
        self._blocks.append((first_row, [values for values, _ in results]))
        return not is_numeric

    def get_times(self, boundaries: np.ndarray, is_absolute: bool = False) -> np.ndarray:
        """Return the times of the files between `boundaries`, or raise `UserError` if they are ambiguous.

        Within one day both interpretations have the same steps, which suffice unless `is_absolute`.
        """
        times = np.full((2 if self._ambiguity_error else 1, boundaries[-1]), np.nan)
        while self._blocks:
            start, interpretations = self._blocks.pop()
            times[:, start : start + len(interpretations[0])] = interpretations
        for start, end in pairwise(boundaries) if self._ambiguity_error else ():
            day_first, month_first = times[:, start:end]
            is_complete = [
                not (np.isnan(first) > np.isnan(second)).any()
                for first, second in ((day_first, month_first), (month_first, day_first))
            ]
            offsets = np.append((day_first - month_first)[np.isfinite(day_first)], [0] * is_absolute)
            if not any(is_complete) or (all(is_complete) and len(offsets) and np.ptp(offsets) > 1):
                raise UserError(self._ambiguity_error)
            day_first[:] = day_first if is_complete[0] else month_first
        times[np.isinf(times)] = np.nan
        return times[0]

    def _parse_text(
        self, text: pl.Series, format_location: Callable[[int], str]
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the values and the invalid rows, for one interpretation or for both."""
        if self._time_format:
            # Fractional seconds are ".%f" in Python, and "%.f" in polars.
            return [_parse_times(text, [self._time_format.replace(".%f", "%.f")])]
        text = text.str.replace_all(",", ".", literal=True)
        ambiguous_rows = text.str.contains(_STARTS_WITH_DAY_OR_MONTH).arg_true()
        if ambiguous_rows.is_empty():
            time_formats = [*_TIME_FORMATS, "%M:%S%.f", "0 days %H:%M:%S%.f"]
            return [_parse_times(text, _build_datetime_formats(_DATE_FORMATS) + time_formats)]
        self._ambiguity_error = self._ambiguity_error or (
            f"{format_location(ambiguous_rows[0])}: {text[ambiguous_rows[0]]!r} may begin with the day or "
            'the month; pass the format, as in --time_format="%d/%m/%Y %H:%M:%S"'
        )
        return [
            _parse_times(text, _build_datetime_formats(formats + _DATE_FORMATS))
            for formats in (_DAY_FIRST_FORMATS, _MONTH_FIRST_FORMATS)
        ]


def _parse_times(text: pl.Series, formats: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return seconds and the unparsed rows. Formats may mix: the first unparsed cell selects the next."""
    seconds = np.full(len(text), np.nan)
    unparsed_rows = text.is_not_null().arg_true().to_numpy()
    while len(unparsed_rows):
        cells = text.gather(unparsed_rows)
        if numbers.is_missing(cells.head(1)).item():
            unparsed_rows = unparsed_rows[~numbers.is_missing(cells).to_numpy()]
            continue
        matching_format = next(
            (candidate for candidate in formats if np.isfinite(_apply_format(cells.head(1), candidate)[0])),
            None,
        )
        if matching_format is None:
            break
        seconds[unparsed_rows] = _apply_format(cells, matching_format)
        unparsed_rows = unparsed_rows[np.isnan(seconds[unparsed_rows])]
    return seconds, unparsed_rows


def _apply_format(text: pl.Series, time_format: str) -> np.ndarray:
    if time_format.startswith("%M"):  # spreadsheets omit the hour from times with fractional seconds
        text, time_format = "00:" + text, "%H:" + time_format
    if not re.search(r"%-?[dejFDsc+]", time_format):
        return _convert_to_seconds(text.str.to_time(time_format, strict=False, cache=False))
    return _convert_to_seconds(text.str.to_datetime(time_format, time_unit="us", strict=False, cache=False))


def _convert_to_seconds(times: pl.Series) -> np.ndarray:
    if times.dtype in (pl.Time, pl.Duration):
        return times.cast(pl.Duration("us")).dt.total_microseconds().to_numpy() / 1e6
    return times.dt.epoch("us").to_numpy() / 1e6
