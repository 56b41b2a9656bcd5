"""Reading of a long recording in parts, so that memory does not grow with it."""

import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np
import polars as pl

from advskm_tf.data.importer.arrays import read_arrays
from advskm_tf.data.importer.containers import CONTAINER_SUFFIXES
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.paths import InputFile
from advskm_tf.data.importer.pipeline import read_windows, require_array_options
from advskm_tf.data.importer.rows import RowReader, Rows
from advskm_tf.data.importer.tables import Block
from advskm_tf.data.importer.window_index import WindowIndex
from advskm_tf.data.importer.windowing import index_rows
from advskm_tf.utils.stored_format import report_damage

_VALUES_PER_PART = 2**22
# A part holds at least this many windows, so that its rate and its gaps can be measured.
_MIN_WINDOWS_PER_PART = 64
_MAX_NOTE_COUNT = 20


def read_window_parts(
    files: Sequence[InputFile], options: ImportOptions, diagnostics: Diagnostics
) -> Iterator[WindowIndex]:
    """Yield what `read_windows` returns for one recording, in parts for a long table or `.npz` file."""
    suffix = files[0].path.suffix.lower()
    if len(files) == 1 and suffix == ".npz" and _has_long_array(files[0]):
        yield from _read_array_parts(files[0], options, diagnostics)
    elif len(files) == 1 and suffix not in CONTAINER_SUFFIXES:
        yield from _read_table_parts(files, options, diagnostics)
    else:
        yield read_windows(files, options, diagnostics)


def _read_table_parts(
    files: Sequence[InputFile], options: ImportOptions, diagnostics: Diagnostics
) -> Iterator[WindowIndex]:
    """Each part begins with the rows that the previous one left for each stream's next window."""
    assert options.window
    tables = RowReader(files, options, diagnostics).tables
    carried: list[Block] = []
    carried_rows, row_count, has_windows = np.empty(0, np.int64), 0, False
    for blocks, is_last in _group_blocks(tables.read_blocks(), _MIN_WINDOWS_PER_PART * options.window):
        part_diagnostics = diagnostics if is_last and not row_count else Diagnostics()
        reader = RowReader(files, options, part_diagnostics, tables, [*carried, *blocks])
        rows = reader.read_rows()
        row_streams = _get_stream_keys(rows)
        index = index_rows(rows, reader, allow_empty=has_windows or not is_last)
        remaining = (
            _find_remaining_rows(rows, index, row_streams, len(carried_rows))
            if not is_last
            else carried_rows[:0]
        )
        new_count = sum(len(block.line_numbers) for block in blocks)
        row_numbers = np.append(carried_rows, row_count + np.arange(new_count))
        if part_diagnostics is not diagnostics:
            _merge_diagnostics(diagnostics, part_diagnostics)
        if len(index.target_windows):
            has_windows = True
            start, end = (index.origins[name].to_numpy() for name in ("start", "end"))
            origins = index.origins.with_columns(start=row_numbers[start], end=row_numbers[end - 1] + 1)
            yield replace(index, origins=origins, diagnostics=diagnostics)
        carried = _select_rows([*carried, *blocks], remaining)
        carried_rows, row_count = row_numbers[remaining], row_count + new_count


def _get_stream_keys(rows: Rows) -> np.ndarray:
    return (rows.meta["domain"].astype(np.int64) << 32) + rows.meta["session"]


def _find_remaining_rows(
    samples: Rows, index: WindowIndex, row_streams: np.ndarray, carried_count: int
) -> np.ndarray:
    """Return the rows from each stream's next window start. A stream without a new row has ended."""
    meta, keys = samples.meta, _get_stream_keys(samples)
    is_joined = meta["is_continuous"][:-1] & meta["is_usable"][1:] & meta["is_usable"][:-1]
    segment_starts = np.flatnonzero(np.append(True, ~is_joined))
    lasts = np.flatnonzero(np.append(keys[1:] != keys[:-1], True))
    starts = segment_starts[np.searchsorted(segment_starts, lasts, "right") - 1]
    starts += index.stride * np.maximum((lasts + 1 - starts - index.window_length) // index.stride + 1, 0)
    first_rows, last_rows = meta["row"][np.minimum(starts, lasts)], meta["row"][lasts]
    # In a file with the newest rows first, the first row comes after the last.
    is_open = (starts <= lasts) & (first_rows <= last_rows) & (last_rows >= carried_count)
    if not is_open.any():
        return np.empty(0, int)
    open_keys, order = np.unique(keys[lasts[is_open]], return_index=True)
    positions = np.searchsorted(open_keys, row_streams).clip(max=len(order) - 1)
    is_late = np.arange(len(row_streams)) >= first_rows[is_open][order][positions]
    return np.flatnonzero((open_keys[positions] == row_streams) & is_late)


def _group_blocks(blocks: Iterator[Block], min_row_count: int) -> Iterator[tuple[list[Block], bool]]:
    """Yield groups of blocks, and whether each is the last. A short remainder joins the group before it."""
    complete: list[Block] = []
    pending: list[Block] = []
    for block in blocks:
        pending.append(block)
        row_count = sum(len(part.line_numbers) for part in pending)
        if row_count >= max(_VALUES_PER_PART // max(len(block.header), 1), min_row_count):
            if complete:
                yield complete, False
            complete, pending = pending, []
    yield complete + pending, True


def _select_rows(blocks: list[Block], rows: np.ndarray) -> list[Block]:
    """Return the `rows` of consecutive blocks, numbered as the last lines, so that no line seems blank."""
    selected, offset, line = [], 0, int(blocks[-1].line_numbers[-1:].sum()) + 1 - len(rows)
    for block in blocks:
        indices = rows[(rows >= offset) & (rows < offset + len(block.line_numbers))] - offset
        if len(indices):
            columns = [column.gather(indices) for column in block.columns]
            lines = line + np.arange(len(indices))
            selected.append(Block(block.header, columns, block.file_indices[indices], lines, block.separator))
        offset, line = offset + len(block.line_numbers), line + len(indices)
    return selected


def _has_long_array(file: InputFile) -> bool:
    if not zipfile.is_zipfile(file.path):
        return False
    with zipfile.ZipFile(file.path) as archive:
        if "x.npy" not in archive.namelist() or archive.getinfo("x.npy").file_size <= 8 * _VALUES_PER_PART:
            return False
        with report_damage(file.path), archive.open("x.npy") as member:
            if np.lib.format.read_magic(member) != (1, 0):
                return False
            shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(member)
    return len(shape) == 3 and not is_fortran_order and dtype.kind in "fiu"


def _read_array_parts(
    file: InputFile, options: ImportOptions, diagnostics: Diagnostics
) -> Iterator[WindowIndex]:
    require_array_options(file, options)
    with report_damage(file.path), np.load(file.path) as archive, archive.zip.open("x.npy") as member:
        np.lib.format.read_magic(member)
        (window_count, *shape), _, dtype = np.lib.format.read_array_header_1_0(member)
        names = {"domain", "channel_names", "sample_rate"}.intersection(archive.files)
        others = {name: archive[name] for name in names}
        size = max(_VALUES_PER_PART // (shape[0] * shape[1]), 1)
        for start in range(0, window_count, size):
            count = min(size, window_count - start)
            x = np.frombuffer(member.read(count * shape[0] * shape[1] * dtype.itemsize), dtype).reshape(
                count, *shape
            )
            arrays = others | {"x": x}
            if "domain" in others:
                arrays["domain"] = others["domain"].ravel()[start : start + count]
            index = read_arrays([file], iter([arrays]), options, part_diagnostics := Diagnostics())
            _merge_diagnostics(diagnostics, part_diagnostics)
            origins = index.origins.with_columns(pl.col("start", "end") + start)
            yield replace(index, origins=origins, diagnostics=diagnostics)


def _merge_diagnostics(total: Diagnostics, part: Diagnostics) -> None:
    for reason, count in part.drop_counts.items():
        # Most such rows are carried into the next part.
        total.drop_counts[reason] += 0 if reason.startswith("rows in no complete window") else count
    total.notes[:] = list(dict.fromkeys(chain(total.notes, part.notes)))[:_MAX_NOTE_COUNT]
