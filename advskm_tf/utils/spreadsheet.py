"""Escaping of user text in CSV cells."""

import re


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `text` as a formula. Numbers are unchanged."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+][0-9.]+", text)
    return f"'{text}" if is_formula else text


def unescape_formula(text: str) -> str:
    """Remove the apostrophe that `escape_formula` added, if a spreadsheet has not."""
    return text[1:] if text.startswith("'") and escape_formula(text[1:]) == text else text
