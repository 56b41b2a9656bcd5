"""Collects tables on disk, so that nothing is written before all of them have been computed."""

import io
import tempfile
from typing import IO, Self

import polars as pl


class TableBuffer:
    """A context manager whose tables are written as one CSV file, with the union of their columns."""

    def __enter__(self) -> Self:
        self._file = tempfile.TemporaryFile()
        self._sizes: list[int] = []
        self._header = pl.DataFrame()
        self._first_files: set[str] = set()
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def append_table(self, table: pl.DataFrame) -> None:
        """Store a table that has the column "file", and at least one row."""
        self._header = pl.concat([self._header, table.clear()], how="diagonal_relaxed")
        self._first_files.add(table["file"].sort()[0])
        self._sizes.append(self._file.write(table.write_ipc(None).getbuffer()))

    def write_csv(self, file: IO[bytes]) -> None:
        """Write all rows. The column "file" is omitted if there is one recording."""
        header = self._header.drop(["file"] * (len(self._first_files) == 1))
        self._file.seek(0)
        for index, size in enumerate(self._sizes):
            table = pl.concat(
                [header, pl.read_ipc(io.BytesIO(self._file.read(size)))], how="diagonal_relaxed"
            )
            file.write(table[header.columns].write_csv(include_header=not index, float_precision=6).encode())
