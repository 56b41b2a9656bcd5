"""Labels that are given as a table of time ranges."""

from pathlib import Path

import numpy as np
import polars as pl

from advskm_tf.data.importer.label_tables import get_file_keys, read_label_blocks
from advskm_tf.data.importer.name_normalization import MISSING_CODE, get_value_key
from advskm_tf.data.importer.rows import RowReader, Rows
from advskm_tf.utils.errors import UserError


def apply_label_ranges(rows: Rows, reader: RowReader, path: Path) -> None:
    """Label the rows from each range's start up to its end, in its `file` or `domain` if it has one."""
    ranges, meta = _read_ranges(path, reader), rows.meta
    domain_names = reader.vocabularies["domain"].get_names()
    # Sorted by time within each file and domain, so that a range is a slice.
    order = np.lexsort((meta["time"], meta["domain"], meta["file"]))
    is_start = (np.diff(meta["file"][order]) != 0) | (np.diff(meta["domain"][order]) != 0)
    groups: dict[tuple[str, str], list[tuple[np.ndarray, np.ndarray]]] = {}
    for indices in np.split(order, np.flatnonzero(is_start) + 1):
        file, domain = reader.get_path(rows, indices[0]), domain_names[meta["domain"][indices[0]]]
        group = (indices, meta["time"][indices])
        for file_key in get_file_keys(file):
            for domain_name in ("", domain):
                groups.setdefault((file_key, get_value_key(domain_name)), []).append(group)
    labels, unused_lines = np.full(len(rows), MISSING_CODE, np.int32), []
    for line, file_name, domain_name, start, end, code in ranges.iter_rows():
        candidates = groups.get((get_value_key(file_name), get_value_key(domain_name)), [])
        indices = np.concatenate(
            [
                order[:0],
                *(indices[slice(*np.searchsorted(times, [start, end]))] for indices, times in candidates),
            ]
        )
        if not file_name and len(np.unique(meta["recording" if domain_name else "domain"][indices])) > 1:
            raise UserError(
                f"{path}, line {line}: the range occurs in several recordings; add a column file or domain"
            )
        if not np.isin(labels[indices], [MISSING_CODE, code]).all():
            raise UserError(f"{path}, line {line}: the range overlaps an earlier one that has another label")
        labels[indices] = code
        unused_lines += [] if len(indices) else [line]
    if len(unused_lines) == len(ranges):
        raise UserError(
            f"no range in {path} holds a row; check its files and domains, and that it uses the data's "
            f"times, which run from {np.nanmin(meta['time']):.15g} to {np.nanmax(meta['time']):.15g}"
        )
    if unused_lines:
        reader.diagnostics.notes.append(
            f"{len(unused_lines):,} ranges hold no row, first at {path}, line {unused_lines[0]}"
        )
    np.copyto(meta["label"], labels, where=labels != MISSING_CODE)


def _read_ranges(path: Path, reader: RowReader) -> pl.DataFrame:
    parts = []
    for block in read_label_blocks(path, reader.options, reader.diagnostics):
        block = block.select_rows(~block.cells["is_window"])
        if (cells := block.cells).is_empty():
            continue
        start, end = block.parse_times("start"), block.parse_times("end")
        for line in cells["line"].filter(~(start < end))[:1]:
            raise UserError(f"{path}, line {line}: the range needs a start, and an end after it")
        codes = reader.vocabularies["label"].encode_cells(cells["label"], path)
        parts.append(cells.select("line", "file", "domain", start=start, end=end, code=codes))
    if not parts:
        raise UserError(f"{path} lists windows from suggest, and no time range; pass it to adapt or train")
    return pl.concat(parts)
