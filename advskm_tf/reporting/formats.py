"""Formatting of a table as CSV, Markdown or LaTeX, with names from the user's data escaped."""

import csv
import io
import re

from advskm_tf.reporting.tables import Cell, Table
from advskm_tf.utils.spreadsheet import escape_formula

_LATEX_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        # At the start of a row, these would be read as options of the line break before it.
        "[": "{[}",
        "*": "{*}",
        "→": r"$\rightarrow$",
        "±": r"$\pm$",
        "−": "$-$",
        "–": "--",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
    }
)


def replace_unprintable(text: str) -> str:
    """Replace each unprintable character by a space."""
    return "".join(character if character.isprintable() else " " for character in text)


def format_csv(table: Table) -> str:
    """Return `table` as CSV, with a column for each number of a cell, and no caption."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    columns = zip(table.header, table.rows[0], strict=True)
    writer.writerow(
        _escape_csv_cell(f"{name} {key}".strip()) for name, cell in columns for key in cell.numbers or [""]
    )
    for row in table.rows:
        writer.writerow(
            value for cell in row for value in cell.numbers.values() or [_escape_csv_cell(cell.text)]
        )
    return stream.getvalue()


def format_markdown(table: Table) -> str:
    """Return `table` as Markdown, followed by its caption."""

    def escape_text(text: str) -> str:
        # An underscore inside a word is not markup.
        return re.sub(r"[\\`*\[<>|&~$#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", replace_unprintable(text))

    rows = [
        list(map(escape_text, table.header)),
        ["--:" if cell.numbers else "---" for cell in table.rows[0]],
        *(
            [f"**{escape_text(cell.text)}**" if cell.is_best else escape_text(cell.text) for cell in row]
            for row in table.rows
        ),
    ]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows) + f"\n{escape_text(table.caption)}\n"


def format_latex(table: Table) -> str:
    """Return `table` as a LaTeX `table*` environment, which needs the booktabs package."""

    def escape_text(text: str) -> str:
        return replace_unprintable(text).translate(_LATEX_ESCAPES)

    def format_row(cells: list[Cell]) -> str:
        texts = (
            rf"\textbf{{{escape_text(cell.text)}}}" if cell.is_best else escape_text(cell.text)
            for cell in cells
        )
        return " & ".join(texts) + r" \\"

    lines = [
        r"% Needs \usepackage{booktabs}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{escape_text(table.caption)}}}",
        rf"\begin{{tabular}}{{{''.join('r' if cell.numbers else 'l' for cell in table.rows[0])}}}",
        r"\toprule",
        format_row([Cell(name) for name in table.header]),
        r"\midrule",
        *map(format_row, table.rows),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"


def _escape_csv_cell(text: str) -> str:
    return escape_formula(replace_unprintable(text))


# By file suffix.
FORMATTERS = {"csv": format_csv, "md": format_markdown, "tex": format_latex}
