"""Normalisation of names, so that spelling variants of a column, domain or class compare equal."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

import numpy as np
import polars as pl

from advskm_tf.data.importer.limits import require_within_limit

# "None" is excluded: it is a common class name, meaning "no fault", for example.
MISSING_TOKENS = ("", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null")
MISSING_CODE = -1


def normalize_name(text: str) -> str:
    """Return the display form: NFC, with whitespace collapsed, no enclosing quotes, and 3.0 as 3."""
    printable = re.sub(r"[\x00-\x1f\ufeff\u200b]", " ", unicodedata.normalize("NFC", text))
    name = re.sub(r'^"(.*)"$', r"\1", " ".join(printable.split()))
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", name)


def get_value_key(text: str) -> str:
    """Return the case-insensitive comparison key of a cell value."""
    return unicodedata.normalize("NFKC", normalize_name(text)).casefold()


@lru_cache(maxsize=2**14)
def get_column_key(text: str) -> str:
    """Return the comparison key of a column name, in which an underscore equals a space."""
    return " ".join(get_value_key(text).replace("_", " ").split())


def match_names(pattern: str, names: Sequence[str]) -> list[int]:
    """Return the indices of the names that equal `pattern`, or else that match its wildcards * and ?."""
    key, keys = get_column_key(pattern), list(map(get_column_key, names))
    if key in keys or not re.search(r"[*?]", key):
        return [index for index, other in enumerate(keys) if other == key]
    return [
        index for index, other in enumerate(keys) if other and fnmatchcase(other, key.replace("[", "[[]"))
    ]


def get_natural_sort_key(text: str) -> list[str | int]:
    """Return a key that compares digit sequences numerically, so that "p2" sorts before "p10"."""
    parts = re.split(r"(\d{1,18})", get_value_key(text))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


class Vocabulary:
    """Maps every spelling of a name to one integer code, and a missing value to MISSING_CODE.

    Parameters
    ----------
    quantity : str
        The key in `LIMITS` that bounds the number of names.
    missing_tokens : iterable of str
        The spellings of a missing value.
    is_exact : bool
        For names that a program wrote, where "A" and "a" are two classes.
    """

    def __init__(
        self, quantity: str, missing_tokens: Iterable[str] = MISSING_TOKENS, is_exact: bool = False
    ) -> None:
        self._quantity, self._get_key = quantity, normalize_name if is_exact else get_value_key
        self._codes = dict.fromkeys(map(self._get_key, missing_tokens), MISSING_CODE)
        self._spelling_counts: list[Counter[str]] = []

    def encode_cells(self, cells: pl.Series, origin: object) -> np.ndarray:
        """Return the int32 code of each cell, adding new names. `origin` is for error messages."""
        text = cells.cast(pl.String).fill_null("").rename("text")
        codes = {}
        for spelling, count in text.to_frame().group_by("text", maintain_order=True).len().iter_rows():
            codes[spelling] = self.add_name(spelling, origin, count)
        return text.replace_strict(codes, default=MISSING_CODE, return_dtype=pl.Int32).to_numpy(writable=True)

    def add_name(self, spelling: str, origin: object, count: int = 1) -> int:
        """Register `count` occurrences of `spelling`, and return its code."""
        code = self._codes.setdefault(self._get_key(spelling), len(self._spelling_counts))
        if code == len(self._spelling_counts):
            require_within_limit(self._quantity, code + 1, origin)
            self._spelling_counts.append(Counter())
        if code != MISSING_CODE:
            self._spelling_counts[code][normalize_name(spelling)] += count
        return code

    def get_names(self) -> list[str]:
        """Return the most frequent spelling of each code."""
        return [counts.most_common(1)[0][0] for counts in self._spelling_counts]

    def format_notes(self) -> list[str]:
        """Return a note for each name that has several spellings, and for the name "null"."""
        notes = [
            f"merged into one name: {', '.join(name for name, _ in counts.most_common())}"
            for counts in self._spelling_counts
            if len(counts) > 1
        ]
        if self._codes.get("null", MISSING_CODE) != MISSING_CODE:
            notes.append("null is read as a class; if it means no label, pass --missing_labels=null")
        return notes


def create_label_vocabulary(missing_labels: Iterable[str], is_exact: bool = False) -> Vocabulary:
    """Return a vocabulary in which "null" is a class, as it is in activity recognition."""
    missing_tokens = {"", "nan"} if is_exact else set(MISSING_TOKENS) - {"null"}
    return Vocabulary("classes", [*missing_tokens, *missing_labels], is_exact)


def group_indices(codes: np.ndarray) -> dict[int, np.ndarray]:
    """Return the ascending indices of each distinct code."""
    order = np.argsort(codes, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)
    return {int(codes[group[0]]): group for group in groups if len(group)}


def find_unlabeled_in_labeled_domains(label_codes: np.ndarray, domain_codes: np.ndarray) -> np.ndarray:
    """Return a mask of the rows or windows that `--drop_unlabelled` drops."""
    is_unlabeled = label_codes == MISSING_CODE
    return is_unlabeled & np.isin(domain_codes, np.unique(domain_codes[~is_unlabeled]))
