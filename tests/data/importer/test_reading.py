"""Every format variant of a table gives the baseline's windows, or an error with the file and line."""

import re
import unicodedata
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from advskm_tf.data.importer import limits, tables
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.utils.errors import UserError
from tests.importing import get_source_labels, get_source_windows, read_index

SIGNALS = np.random.default_rng(0).normal([0, 1200], [1, 300], (48, 2)).round(2)
LABELS = ["marche", "arrêt", "marche"]
HEADER = ["time", "who", "vib_x", "load", "state"]
# With a gap after the sixth row, the first 16 rows hold three windows instead of four.
START_ROWS = [0, 6, 10, *range(16, 48, 4)]


def generate_times(start=datetime(2024, 3, 25, 23, 59, 40)):
    return [start + timedelta(seconds=row + 30 * (row >= 6)) for row in range(48)]


def format_table(separator=",", format_time=str, format_number=str, start=None):
    rows = [
        [format_time(timestamp), "Zoë", *map(format_number, SIGNALS[row]), LABELS[row // 16]]
        for row, timestamp in enumerate(generate_times(start) if start else generate_times())
    ]
    return "".join(separator.join(row) + "\n" for row in [HEADER, *rows])


def format_dated_table(time_format, **keywords):
    return format_table(format_time=lambda timestamp: f'"{timestamp:{time_format}}"', **keywords)


def transform_lines(transform):
    return "\n".join(transform(format_table().splitlines())) + "\n"


def replace_cell(line_number, column, cell, original=None):
    rows = [row.split(",") for row in (original or format_table()).splitlines()]
    rows[line_number - 1][HEADER.index(column)] = cell
    return "\n".join(map(",".join, rows))


def format_german_number(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


@pytest.fixture
def read_table(tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "HEADER_SEARCH_LINES", 12)
    monkeypatch.setattr(tables, "BLOCK_CHARACTERS", 400)

    def read_content(content, suffix=".csv", **options):
        file = tmp_path / f"rig [1]{suffix}"
        if isinstance(content, pl.DataFrame):
            content.write_parquet(file)
        else:
            file.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_index([file], ImportOptions(4, domain_column="who", label_column="state", **options))

    return read_content


def assert_baseline_windows(index):
    expected = np.float32([SIGNALS[start : start + 4] for start in START_ROWS])
    np.testing.assert_array_equal(get_source_windows(index), expected)
    assert get_source_labels(index) == [LABELS[start // 16] for start in START_ROWS]
    assert index.domain_names == ["Zoë"]


FORMAT_VARIANTS = {
    "baseline": format_table(),
    "tabs": format_table("\t"),
    "semicolons and decimal commas": format_table(
        ";", format_number=lambda value: str(value).replace(".", ",")
    ),
    "thousands points": format_table(";", format_number=format_german_number),
    "thousands commas": format_table(format_number=lambda value: f'"{value:,.2f}"'),
    "thousands spaces": format_table(
        ";", format_number=lambda value: format_german_number(value).replace(".", "\xa0")
    ),
    "typographic minus": format_table(format_number=lambda value: str(value).replace("-", "−")),
    "byte-order mark and CRLF": "\ufeff" + format_table().replace("\n", "\r\n"),
    "CR": format_table().replace("\n", "\r"),
    "titles": "Rig 7, west hall; exported today\nwho,Zoë,,,\n,,,,\n\n" + format_table(),
    "units": transform_lines(lambda lines: [lines[0], "s,-,m/s2,N,-", *lines[1:]]),
    "empty rows": transform_lines(lambda lines: [*lines[:3], "", " ", ",,,,", *lines[3:], ",,,,", ""]),
    "header as a comment": "# " + format_table(),
    "spaces": format_table(" , "),
    "aligned with spaces": "".join(
        "  ".join(f"{cell:>12}" for cell in line.split(",")) + "\n"
        for line in format_table(format_time=datetime.isoformat).splitlines()
    ),
    "rows that end in a semicolon": format_table().replace("\n", ";\n"),
    "two rows of units": transform_lines(lambda lines: [lines[0], "TS,,m/s2,N,", ",,Avg,Avg,", *lines[1:]]),
    "repeated header": transform_lines(lambda lines: [*lines[:9], lines[0], *lines[9:]]),
    "header case": transform_lines(lambda lines: ["Time,WHO ,Vib X,Load,State", *lines[1:]]),
    "label case": replace_cell(3, "state", " MARCHE "),
    "decomposed accents": replace_cell(20, "state", unicodedata.normalize("NFD", "arrêt")),
    "trailing separator": format_table().replace("\n", ",\n"),
    "notes over two lines": transform_lines(lambda lines: [f'{line},"a\nb"' for line in lines[1:]]).join(
        [",".join([*HEADER, "note\n"]), ""]
    ),
    "newest first": transform_lines(lambda lines: [lines[0], *lines[:0:-1]]),
    "epoch": format_table(format_time=lambda timestamp: str(int(timestamp.timestamp() * 1000))),
    "mixed dates": replace_cell(4, "time", "2024/03/25 23:59:42.000"),
    "ambiguous dates within a day": format_dated_table("%d/%m/%Y %H:%M:%S", start=datetime(2024, 3, 5)),
    "time of day only": format_dated_table("%H:%M:%S.%f", start=datetime(2024, 3, 5)),
    "time since the start": format_dated_table("0 days %H:%M:%S", start=datetime(2024, 3, 5)),
    "minutes only": format_dated_table("%M:%S.0", start=datetime(2024, 3, 5)),
    **{
        time_format: format_dated_table(time_format)
        for time_format in (
            *("%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S,%f+01:00", "%Y-%m-%d %H:%M:%S UTC"),
            *("%d.%m.%y %H:%M:%S", "%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M:%S %p", "%b %d, %Y %H:%M:%S"),
        )
    },
}


@pytest.mark.parametrize("variant", FORMAT_VARIANTS)
def test_format_variants_give_the_same_windows(read_table, variant):
    assert_baseline_windows(read_table(FORMAT_VARIANTS[variant]))


def test_parquet_gives_the_same_windows(read_table):
    frame = pl.read_csv(format_table().encode(), try_parse_dates=True)
    frame = frame.with_columns(pl.col("state").cast(pl.Categorical), nested=pl.concat_list("load"))
    assert_baseline_windows(read_table(frame, ".PARQUET"))


def test_options_resolve_ambiguous_formats(read_table):
    assert_baseline_windows(read_table(format_table().encode("utf-16"), encoding="utf-16"))
    time_format = "%d/%m/%Y %H:%M:%S.%f"
    assert_baseline_windows(
        read_table(
            format_dated_table(time_format, start=datetime(2024, 3, 5, 23, 59, 40)), time_format=time_format
        )
    )
    for mark, value in (("point", 1234), ("comma", 1.234)):
        index = read_table(
            replace_cell(2, "load", "1|234").replace(",", "\t").replace("|", ",").replace(".", ""),
            decimal=mark,
        )
        assert get_source_windows(index)[0, 0, 1] == np.float32(value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (replace_cell(40, "load", "about 3"), "line 40, column 'load': 'about 3' is not a number"),
        (replace_cell(2, "load", "oops"), "line 2, column 'load': 'oops' is not a number"),
        ("Title\n\n" + replace_cell(40, "load", "#DIV/0!"), "line 42, column 'load'"),
        (replace_cell(38, "who", '"Zoë\n"', replace_cell(39, "load", "x")), "line 40, column 'load'"),
        (
            replace_cell(40, "load", '"1,234"'),
            "line 40, column 'load': '1,234' has a decimal mark or a thousands separator",
        ),
        (format_table(format_number=lambda value: f"{value} N"), "line 2, column 'vib_x'"),
        (replace_cell(40, "load", "3,5"), "line 40: more cells than"),
        (replace_cell(40, "who", 'Zo"e'), "line 40: a quotation mark"),
        (replace_cell(40, "time", "noon"), "line 40, column 'time': 'noon' is not a time"),
        (
            format_dated_table("%d/%m/%Y %H:%M:%S", start=datetime(2024, 3, 5, 23, 59, 40)),
            "line 2, column 'time'",
        ),
        (format_table().replace("who", "whom"), "no column 'who'; its columns are time, whom"),
        (format_table().replace("vib_x", "Load"), "more than one column 'Load'"),
        (format_table().encode("cp1252"), "--encoding=cp1252"),
        (",".join(HEADER), "no rows below its header"),
        ("1,2\n3,4\n", "no header, so its columns are numbered 1 to 2"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "a binary file of an unknown kind"),
        ("", "no header"),
        ("x" * 2_000_000, "limit of 1,000,000 characters in a line"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_parse_errors_report_the_file_and_location(read_table, content, message):
    with pytest.raises(UserError, match=r"rig \[1\]\.csv.*" + re.escape(message)):
        read_table(content)


@pytest.mark.parametrize("cell", ["", "NA", "n/a", "NaN", "null", "inf", "1e99"])
def test_a_missing_value_drops_its_row_and_no_window_spans_it(read_table, cell):
    index = read_table(replace_cell(2 + 17, "load", cell))
    assert index.source_windows.starts.tolist() == [0, 6, 10, 18, 22, 26, 32, 36, 40, 44]
    assert index.diagnostics.drop_counts["rows with a missing value in load"] == 1


def test_counters_timestamps_and_ids_are_not_channels(read_table):
    rng, row = np.random.default_rng(1), np.arange(400)
    signals = {
        "x": rng.normal(size=400),
        "raw": rng.integers(0, 1024, 400),
        "Id": rng.normal(size=400),
    }
    non_signals = {
        "k": row,
        "wrapping": row % 16,
        "stamp": 1.7e12 + np.cumsum(rng.integers(5, 30, 400)),
        "battery": 100 - row / 7,
        "take": rng.permutation(10)[row // 40],
        "packetId": rng.permutation(400),
        "act": row // 100 % 2 / 2,
        "gain": np.ones(400),
    }
    frame = pl.DataFrame({**non_signals, **signals, "who": ["a"] * 400, "state": row // 100 % 2})
    index = read_table(frame.write_csv())
    assert (index.channel_names, list(index.diagnostics.excluded_columns)) == (
        list(signals),
        list(non_signals),
    )
    assert read_table(frame.write_csv(), channels=("battery", "X")).channel_names == ["battery", "x"]


def test_a_first_cell_may_begin_with_the_zlib_magic_number(read_table):
    assert_baseline_windows(
        read_table(
            transform_lines(lambda lines: [f"note,{lines[0]}", *(f"x^2,{line}" for line in lines[1:])])
        )
    )


def test_a_session_column_separates_interleaved_devices(read_table):
    frame = pl.DataFrame({"n": range(16), "device": ["l", "r"] * 8, "who": "a", "state": "s"})
    index = read_table(frame.write_csv(), session_column="device", channels=("n",))
    assert get_source_windows(index)[..., 0].tolist() == [
        [0, 2, 4, 6],
        [8, 10, 12, 14],
        [1, 3, 5, 7],
        [9, 11, 13, 15],
    ]


@pytest.mark.parametrize(
    ("quantity", "limit"), [("bytes of input", 99), ("columns", 4), ("classes", 1), ("values", 9)]
)
def test_limits_are_enforced(read_table, monkeypatch, quantity, limit):
    monkeypatch.setitem(limits.LIMITS, quantity, limit)
    with pytest.raises(UserError, match=f"limit of {limit} {quantity}"):
        read_table(format_table())
