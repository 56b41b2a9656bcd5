"""Detection of a text table's separator, header and first data line."""

import csv
import re
from collections.abc import Collection
from dataclasses import dataclass

from advskm_tf.data.importer.name_normalization import MISSING_TOKENS, get_column_key, normalize_name

WHITESPACE = " "
_SEPARATORS = ";\t,|" + WHITESPACE
# Also matches dates and times that have no letters.
_NUMBER = re.compile(r"[-+−]?(?=.*\d)[\d.:/ '’\xa0\u202f-]*+,?[\d.]*+([eE][-+]?\d+)?;?")
_STATED_RATE = re.compile(
    r"(?:sampl(?:e|ing)[ _]?(?:rate|freq\w*)(?:\W*hz)?[^\w\n]*|ActiGraph.* at )"
    r"(\d++(?:[.,]\d+)?+) ?(k?)(?:hz|[^\w.]|$)",
    re.IGNORECASE,
)
_TIME_KEYS = {"time", "timestamp", "datetime"}
_SAMPLE_LINE_COUNT = 9
_MAX_UNIT_LINES = 5


@dataclass(frozen=True)
class Layout:
    """How to split a text file into cells."""

    separator: str
    # Empty if the file has no header.
    header: tuple[str, ...]
    header_index: int | None
    column_count: int
    # The index of the first data line.
    start: int
    # Whether rows end in a semicolon that is not the separator.
    has_terminator: bool


def detect_layout(lines: list[str], expected_names: Collection[str]) -> Layout | None:
    """Return the layout of a file that begins with `lines`, or None if it has no header and no number."""
    expected_keys = set(map(get_column_key, expected_names))
    candidates = [_evaluate_separator(lines, separator, expected_keys) for separator in _SEPARATORS]
    score, layout = max(candidates, key=lambda candidate: candidate[0])
    return layout if any(score) else None


def parse_metadata_rate(lines: list[str]) -> float | None:
    """Return the sampling rate in Hz that the lines above the data state."""
    text = "".join(lines)
    if match := _STATED_RATE.search(text):
        return float(match[1].replace(",", ".")) * (1000 if match[2] else 1) or None
    if match := re.search(r"Epoch Period \(hh:mm:ss\) (\d+):(\d+):(\d+)", text):
        seconds = 3600 * int(match[1]) + 60 * int(match[2]) + int(match[3])
        return 1 / seconds if seconds else None
    return None


def _evaluate_separator(lines: list[str], separator: str, expected_keys: set[str]) -> tuple[tuple, Layout]:
    """Return the layout under `separator`, with a score that is highest for the right one."""
    lines_by_index = {
        index: line.strip("\ufeff \n") for index, line in enumerate(lines) if re.search(r"\w", line)
    }
    last_lines = list(lines_by_index.values())[-_SAMPLE_LINE_COUNT:]
    has_terminator = separator != ";" and 2 * sum(line.endswith(";") for line in last_lines) > len(last_lines)
    rows = {
        index: _split_line(line.rstrip(";") if has_terminator else line, separator)
        for index, line in lines_by_index.items()
    }
    sample = list(rows.values())[-_SAMPLE_LINE_COUNT:]
    width = sorted(map(len, sample))[len(sample) // 2] if sample else 0
    numeric_columns = [
        column
        for column in range(min(width, 100))
        if (cells := [row[column] for row in sample if len(row) > column and row[column]])
        and 2 * sum(map(_is_number, cells)) >= len(cells)
    ]

    def has_word_above_number(row: list[str]) -> bool:
        return any(_is_word(row[column]) for column in numeric_columns if column < len(row))

    def is_data(row: list[str]) -> bool:
        return 2 * len(row) > width and any(map(_is_number, row)) and not has_word_above_number(row)

    indices = list(rows)
    start = next(
        (
            i
            for i, j in zip(indices, indices[1:] + indices[-1:], strict=True)
            if is_data(rows[i]) and is_data(rows[j])
        ),
        len(lines),
    )
    # The lines that only rows of units separate from the data.
    adjacent_indices = set()
    for index in [index for index in indices if index < start][: -_MAX_UNIT_LINES - 2 : -1]:
        adjacent_indices.add(index)
        if any(map(_is_number, rows[index])):
            break
    headers = []
    for index, row in rows.items():
        words = set(filter(_is_word, row))
        keys = set(map(get_column_key, words))
        # An index column may have no name, and the last columns may have no values.
        is_full = sum(map(bool, row)) + (not row[0]) >= width and len(row) <= width + 2 * (
            separator != WHITESPACE
        )
        is_numbered = (
            index == start
            and len(numbers := row[not row[0] :]) > 1
            and numbers == list(map(str, range(len(numbers))))
        )
        is_plausible = index == indices[0] or (index in adjacent_indices and 2 * len(words) > len(row))
        is_named = index < start and len(row) >= width and is_plausible and has_word_above_number(row)
        if (keys & expected_keys or is_numbered or is_named) and 2 * sum(map(bool, row)) + (
            not row[0]
        ) > width:
            rank = (
                len(keys & expected_keys),
                is_full,
                index in adjacent_indices,
                bool(keys & _TIME_KEYS),
                len(words),
            )
            headers.append((rank, -index))
    match_count, is_full, header, header_index = 0, False, [], None
    if headers:
        (match_count, is_full, *_), negated_index = max(headers)
        header, header_index = rows[-negated_index], -negated_index
        start = (
            start
            if header_index < start < len(lines) and header_index in adjacent_indices
            else header_index + 1
        )
    column_count = len(header) or max((len(row) for index, row in rows.items() if index >= start), default=0)
    # A header decides between one column of 1,5 and two columns, unless it may be one of several titles.
    has_header = is_full and bool(numeric_columns) and (width > 1 or start == 1)
    number_count: float = len(numeric_columns)
    if separator == WHITESPACE:
        # Dates and titles also have spaces, so it wins only where no other separator finds two numbers.
        has_header = has_header and not all("\t" in line for line in last_lines)
        match_count, number_count = match_count * is_full, min(number_count, 1.5)
    layout = Layout(
        separator, tuple(map(normalize_name, header)), header_index, column_count, start, has_terminator
    )
    return (match_count, has_header, number_count), layout


def _split_line(line: str, separator: str) -> list[str]:
    """Return the cells without padding, up to the last one that is not empty."""
    line = line.removeprefix("# ")[: csv.field_size_limit()]
    line = " ".join(line.split()) if separator == WHITESPACE else line
    cells = [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=separator != WHITESPACE))
    ]
    while len(cells) > 1 and not cells[-1]:
        cells.pop()
    return cells or [""]


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def _is_word(cell: str) -> bool:
    return cell.lower() not in (*MISSING_TOKENS, "inf", "-inf") and not _is_number(cell)
