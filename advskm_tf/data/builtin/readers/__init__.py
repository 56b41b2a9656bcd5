"""One module per archive layout.

Each has `read_domains(contents, info, normalize)`, which yields the name and the splits of every domain
in the archive.
"""

import io
from collections.abc import Iterator

import numpy as np

from advskm_tf.data.builtin.archives import ArchiveError
from advskm_tf.data.types import Split, Windows

DomainIterator = Iterator[tuple[str, dict[Split, Windows]]]


def parse_table(name: str, text: bytes, column_count: int) -> np.ndarray:
    """Parse lines of `column_count` whitespace-separated numbers as float32. `name` is for error messages."""
    if not text.strip():
        raise ArchiveError(f"{name} is empty")
    try:
        table = np.loadtxt(io.BytesIO(text), np.float32, ndmin=2, encoding="utf-8-sig")
    except ValueError as error:
        raise ArchiveError(f"{name}: {str(error).partition(';')[0]}") from error
    if table.shape[1] != column_count or not np.isfinite(table).all():
        raise ArchiveError(f"{name} does not hold {column_count} finite numbers on each line")
    return table
