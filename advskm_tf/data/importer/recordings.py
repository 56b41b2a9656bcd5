"""New recordings for a trained model, and the windows of them that a user has labelled."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.label_tables import get_file_keys, read_label_blocks
from advskm_tf.data.importer.name_normalization import (
    MISSING_CODE,
    MISSING_TOKENS,
    get_value_key,
    normalize_name,
)
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.paths import InputFile, list_input_files
from advskm_tf.data.importer.pipeline import read_windows
from advskm_tf.data.importer.window_index import WindowIndex
from advskm_tf.data.types import DatasetInfo, Windows
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.spreadsheet import unescape_formula

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabeledWindows:
    """Windows that a user labelled for training, with the name of each one's class and its domain code."""

    x: np.ndarray
    view_indices: np.ndarray
    names: list[str]
    domain_codes: np.ndarray

    def encode_labels(
        self, class_names: Sequence[str], domain_code: int | None = None
    ) -> tuple[Windows, tuple[str, ...]]:
        """Return the windows of one domain or of all, and `class_names` followed by their new classes."""
        names, indices, labels = list(class_names), [], []
        for index, name in enumerate(self.names):
            if domain_code in (None, self.domain_codes[index]):
                label = _find_class(name, names)
                if label is None and name != "-1":
                    logger.warning("The label %r is not one of the model's classes, and is added.", name)
                    names, label = [*names, name], len(names)
                if label is not None:
                    indices.append(index)
                    labels.append(label)
        return Windows(self.x[indices], np.array(labels, np.int32)), tuple(names)


def inherit_options(info: DatasetInfo, overrides: Mapping[str, Any]) -> ImportOptions:
    """Return the options with which to read new recordings for a model of the data set `info`."""
    inherited = {
        name: value for name, value in getattr(info, "reading_options", {}).items() if name not in overrides
    }
    return ImportOptions(
        info.window_length,
        channels=info.channel_names,
        trained_on=info,
        inherited_fields=frozenset(inherited),
        **inherited,
        **overrides,
    )


def log_window_count(window_count: int, diagnostics: Diagnostics, origin: object) -> None:
    """Log the number of windows that were read from `origin`, and what was dropped or decided."""
    drop_summary = "".join(f"; dropped {text}" for text in diagnostics.format_drops())
    logger.info("%s: %s windows%s", origin, f"{window_count:,}", drop_summary)
    for note in diagnostics.notes:
        logger.warning("%s: %s", origin, note)


def read_recordings(
    paths: Sequence[Path], options: ImportOptions, labels_path: Path | None = None
) -> tuple[list[InputFile], WindowIndex, LabeledWindows | None]:
    """Read all windows of `paths`, and those that a table of labels names.

    Parameters
    ----------
    paths : sequence of Path
        Files and directories. If there are none, the files that the table names.
    options : ImportOptions
        From `inherit_options`. Labels inside the recordings are never read.
    labels_path : Path, optional
        The output of `suggest`, time ranges, or both.

    Returns
    -------
    files : list of InputFile
    index : WindowIndex
    labeled : LabeledWindows or None
    """
    diagnostics = Diagnostics()
    entries = None if labels_path is None else _read_entries(labels_path, options, diagnostics)
    if labels_path is not None and entries is not None:
        paths = paths or _find_named_files(entries, labels_path)
        if not entries["is_window"].all():
            # As an inherited option, it is ignored for ready windows.
            options = replace(
                options, labels=str(labels_path), inherited_fields=options.inherited_fields | {"labels"}
            )
    files = list_input_files(paths, options, diagnostics)
    files = [file for file in files if not (labels_path and file.path.samefile(labels_path))] or files
    index = read_windows(files, options, diagnostics)
    labeled = None if entries is None else _collect_labeled_windows(entries, files, index, labels_path)
    log_window_count(
        len(index.target_windows), diagnostics, files[0].path if len(files) == 1 else f"{len(files):,} files"
    )
    return files, index, labeled


def _read_entries(path: Path, options: ImportOptions, diagnostics: Diagnostics) -> pl.DataFrame:
    """Return the rows that have a label. `start` and `end` are numbers, or null if they are not."""
    entries = pl.concat(
        block.cells.with_columns(block.parse_integers("start"), block.parse_integers("end"))
        for block in read_label_blocks(path, options, diagnostics)
    )
    is_missing = (
        pl.col("label").str.strip_chars().str.to_lowercase().is_in(list(set(MISSING_TOKENS) - {"null"}))
    )
    if (entries := entries.filter(~is_missing)).is_empty():
        raise UserError(f"{path} holds no label; fill in its column label")
    return entries


def _find_named_files(entries: pl.DataFrame, labels_path: Path) -> list[Path]:
    paths = []
    for line, name in entries.unique("file", maintain_order=True).select("line", "file").iter_rows():
        if not name:
            raise UserError(f"{labels_path}, line {line}: the column file must name the recording")
        candidates = Path(name), labels_path.parent / name, labels_path.parent / Path(name).name
        if not (path := next(filter(Path.is_file, candidates), None)):
            raise UserError(f"{labels_path}, line {line}: there is no file {name!r}")
        paths.append(path.resolve())
    return list(dict.fromkeys(paths))


def _collect_labeled_windows(
    entries: pl.DataFrame, files: Sequence[InputFile], index: WindowIndex, path: object
) -> LabeledWindows:
    windows = index.target_windows
    origins = index.origins.select("file", "start", "end").with_row_index("position")
    file_keys = [get_file_keys(file.path) for file in files]
    names: dict[int, str] = {}
    matched_range_count = 0
    for entry in entries.iter_rows(named=True):
        location, keys = (
            f"{path}, line {entry['line']}",
            [entry["file"], re.split(r"[/\\]", entry["file"])[-1]],
        )
        matches = ([i for i, known in enumerate(file_keys) if get_value_key(key) in known] for key in keys)
        file_indices = next(filter(None, matches), [])
        is_range = not entry["is_window"]
        candidates = origins.filter(pl.col("file").is_in(file_indices))
        if is_range and not index.is_presegmented:
            is_exact = (candidates["start"] == entry["start"]) & (candidates["end"] == entry["end"])
            matched_range_count += bool(is_exact.any())
            continue
        if not file_indices:
            index.diagnostics.drop_counts["labels of other files"] += 1
            continue
        if len(file_indices) > 1:
            raise UserError(f"{location}: several recordings match; give the file's path in the column file")
        start, end = entry["start"], entry["end"] if is_range else (entry["start"] or 0) + 1
        positions = candidates.filter(pl.col("start").is_between(start, end, "left"))["position"]
        if start is None or positions.is_empty():
            raise UserError(f"{location}: no window has this start; use the --stride that suggest had")
        for position in positions:
            name = normalize_name(entry["label"])
            if get_value_key(names.setdefault(position, name)) != get_value_key(name):
                raise UserError(f"{location}: an earlier line gives this window another label")
    if "time" in index.origins.columns and matched_range_count == (~entries["is_window"]).sum() > 1:
        raise UserError(
            f"{path}: start and end look like the row numbers of suggest, but without its column predicted "
            "they are times; restore that column"
        )
    view_indices, domain_codes = windows.view_indices[list(names)], windows.domain_codes[list(names)]
    labels = list(names.values())
    if not index.is_presegmented:
        ranged = index.source_windows
        is_labeled = (ranged.label_codes != MISSING_CODE) & ~np.isin(ranged.view_indices, view_indices)
        view_indices = np.append(view_indices, ranged.view_indices[is_labeled]).astype(int)
        domain_codes = np.append(domain_codes, ranged.domain_codes[is_labeled])
        labels += [index.label_names[code] for code in ranged.label_codes[is_labeled]]
        for code in set(range(len(index.label_names))) - set(ranged.label_codes.tolist()):
            index.diagnostics.notes.append(f"no range of {index.label_names[code]} holds a whole window")
    if not labels:
        raise UserError(
            f"{path} labels no window of these files; "
            f"a time range must hold {index.window_length} samples or more"
        )
    return LabeledWindows(
        index.get_windows(view_indices), view_indices, list(map(unescape_formula, labels)), domain_codes
    )


def _find_class(label: str, class_names: Sequence[str]) -> int | None:
    """Match by spelling, then regardless of case, then as numbers: a spreadsheet rewrites 007 as 7."""

    def get_number_key(text: str) -> float | str:
        with suppress(ValueError):
            return float(text.replace(",", "."))
        return text

    for get_key in (normalize_name, get_value_key, get_number_key):
        if (key := get_key(label)) in (keys := list(map(get_key, class_names))):
            return keys.index(key)
    return None
