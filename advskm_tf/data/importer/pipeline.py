"""The import pipeline: read windows from the user's files, split them, and write a data set."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, groupby
from pathlib import Path

import numpy as np

from advskm_tf.data.block_splits import complete_splits, split_domain
from advskm_tf.data.importer import channels, writer
from advskm_tf.data.importer.arrays import read_arrays
from advskm_tf.data.importer.containers import CONTAINER_SUFFIXES, load_arrays
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.limits import require_within_limit
from advskm_tf.data.importer.name_normalization import get_natural_sort_key, group_indices
from advskm_tf.data.importer.options import READING_OPTIONS, ImportOptions
from advskm_tf.data.importer.paths import InputFile, list_input_files
from advskm_tf.data.importer.torch_files import TORCH_SUFFIX
from advskm_tf.data.importer.window_index import WindowIndex, WindowSet
from advskm_tf.data.importer.windowing import extract_windows
from advskm_tf.data.overlap import find_overlapping_windows
from advskm_tf.data.types import SPLITS, UNLABELED, ImportedDatasetInfo, Split, Windows
from advskm_tf.utils.errors import UserError

_TABLE_ONLY_OPTIONS = (
    *("stride", "domain_column", "label_column", "session_column", "sensor_column", "labels"),
    *("time_column", "time_format", "time_unit", "max_gap", "decimal", "columns"),
)


@dataclass(frozen=True)
class RecordPlan:
    """The windows of one record."""

    domain: str
    split: Split
    is_target: bool
    view_indices: np.ndarray
    # The class index of each window, or UNLABELED.
    y: np.ndarray


@dataclass(frozen=True)
class ImportPlan:
    """A data set that is ready to be written."""

    dataset_info: ImportedDatasetInfo
    window_index: WindowIndex
    records: list[RecordPlan]

    def iterate_records(self) -> Iterator[tuple[str, Split, bool, Windows]]:
        """Yield the domain, split, side and windows of each record, copying one record at a time."""
        for record in self.records:
            windows = Windows(self.window_index.get_windows(record.view_indices), record.y)
            yield record.domain, record.split, record.is_target, windows


def import_files(paths: Sequence[Path], name: str, options: ImportOptions, datadir: Path) -> ImportPlan:
    """Read, window and split files, and write them as a data set.

    Parameters
    ----------
    paths : sequence of Path
        Files and directories, which hold either tables or pre-segmented windows.
    name : str
        The data set's name. An imported data set of the same name is replaced atomically.
    options : ImportOptions
        Tables require `window`, and labels in a column, in their paths or in a table of ranges.
    datadir : Path
        The records and `NAME.dataset.yaml` are written to its `tfrecords` directory.

    Returns
    -------
    ImportPlan
        The data set that was written.
    """
    writer.validate_dataset_name(name, datadir)
    diagnostics = Diagnostics()
    files = list_input_files(paths, options, diagnostics)
    if options.labels:
        files = [file for file in files if not file.path.samefile(options.labels)] or files
    has_labels = options.label_column or options.labels or any("label" in file.fields for file in files)
    if not has_labels and files[0].path.suffix.lower() not in CONTAINER_SUFFIXES:
        raise UserError(
            "labels are required: pass --label_column, {label} in --path_pattern, or time ranges as --labels"
        )
    plan = create_import_plan(read_windows(files, options, diagnostics), name, options)
    writer.write_dataset(plan.dataset_info, plan.iterate_records(), datadir)
    return plan


def read_windows(files: Sequence[InputFile], options: ImportOptions, diagnostics: Diagnostics) -> WindowIndex:
    """Read the windows of `files`, without splitting or writing them.

    Parameters
    ----------
    files : sequence of InputFile
        Either tables, with one row per sample, or containers of windows.
    options : ImportOptions
        Tables require `window`. With windows, an explicit option that applies only to tables is an error.
    diagnostics : Diagnostics
        Receives what is dropped or decided.

    Returns
    -------
    WindowIndex
        At least one window.
    """
    suffixes = {file.path.suffix.lower() for file in files}
    if not suffixes <= set(CONTAINER_SUFFIXES):
        if suffixes & {".npz", ".ts", TORCH_SUFFIX}:
            raise UserError("tables and files of windows (.npz, .ts, .pt) cannot be imported together")
        return extract_windows(files, options, diagnostics)
    contents = (load_arrays(file.path, options.encoding) for file in files)
    first_arrays = next(contents)
    if ".npz" not in suffixes and all(array.ndim < 3 for array in first_arrays.values()):
        del first_arrays
        return extract_windows(files, options, diagnostics)
    require_array_options(files[0], options)
    return read_arrays(files, chain([first_arrays], contents), options, diagnostics)


def require_array_options(file: InputFile, options: ImportOptions) -> None:
    """Raise `UserError` if an explicit option does not apply to `file`, which holds windows."""
    for flag in filter(options.is_explicit, _TABLE_ONLY_OPTIONS):
        raise UserError(f"--{flag} applies only to tables; {file.path} already holds windows")


def create_import_plan(index: WindowIndex, name: str, options: ImportOptions) -> ImportPlan:
    """Number the classes and split each domain, adding to the diagnostics of `index`."""
    window_count = max(len(index.source_windows), len(index.target_windows))
    value_count = window_count * index.window_length * len(index.channel_names)
    require_within_limit("values", value_count, f"{window_count:,} windows (a larger --stride gives fewer)")
    class_names, class_by_code = _encode_classes(index)
    source_indices, target_indices = (
        group_indices(windows.domain_codes) for windows in (index.source_windows, index.target_windows)
    )
    codes = sorted(target_indices, key=lambda code: get_natural_sort_key(index.domain_names[code]))
    records = []
    for code in codes:
        domain = index.domain_names[code]
        if re.search(r"[,/\\]", domain) or len(domain.encode()) > writer.MAX_NAME_BYTES:
            raise UserError(
                f"domain {domain[:120]!r} cannot be used in --sources and in file names: "
                f"it must have at most {writer.MAX_NAME_BYTES} bytes, and no comma or slash"
            )
        sides = {
            False: (index.source_windows, source_indices.get(code, np.empty(0, int))),
            True: (index.target_windows, target_indices[code]),
        }
        views = [windows.view_indices[indices] for windows, indices in sides.values()]
        if np.array_equal(*views) and all(
            (windows.label_codes[indices] == UNLABELED).all() for windows, indices in sides.values()
        ):
            del sides[True]
        for is_target, (windows, indices) in sides.items():
            y = class_by_code[windows.label_codes[indices]]
            splits = _split_windows(index, windows, indices, 0 * y if is_target else y + 1, domain)
            records += [
                RecordPlan(
                    domain, split, is_target, windows.view_indices[indices[splits[split]]], y[splits[split]]
                )
                for split in SPLITS
            ]
    if index.split_ids is not None:
        index.diagnostics.notes += _describe_given_splits(index, records)
    kept_count = sum(len(record.y) for record in records if not record.is_target)
    index.diagnostics.drop_counts["windows that overlap another split"] = (
        len(index.source_windows) - kept_count
    )
    if empty_domains := [
        domain for code, domain in enumerate(index.domain_names) if code not in target_indices
    ]:
        index.diagnostics.notes.append(
            f"domains excluded for having no window: {', '.join(empty_domains)[:500]}"
        )
    reading_options = {option: getattr(options, option) for option in READING_OPTIONS} | index.reading_options
    info = ImportedDatasetInfo(
        name,
        tuple(index.domain_names[code] for code in codes),
        class_names,
        tuple(index.channel_names),
        channels.resolve_sensors(index.channel_names, options.sensors),
        window_length=index.window_length,
        reading_options=reading_options | {"stride": options.stride or index.window_length},
        labeled_domains=tuple(dict.fromkeys(record.domain for record in records if record.is_target)),
        **index.dataset_fields,
    )
    return ImportPlan(info, index, records)


def _split_windows(
    index: WindowIndex, windows: WindowSet, indices: np.ndarray, strata: np.ndarray, domain: str
) -> dict[Split, np.ndarray]:
    """Return positions in `indices`: of the splits that the files assign, if they assign any test window."""
    locations = windows.segment_ids[indices], windows.starts[indices], index.window_length
    split_ids = np.full(len(indices), -1)
    if index.split_ids is not None:
        split_ids = index.split_ids[windows.view_indices[indices]]
    if not (split_ids > 0).any():
        return split_domain(strata, *locations)
    if (split_ids < 0).any():
        raise UserError(f"the files assign only some windows of domain {domain} to a split")
    if not (split_ids == 0).any():
        raise UserError(f"domain {domain} has held-out windows but no training window; is a file missing?")
    return complete_splits(split_ids, strata, *locations)


def _describe_given_splits(index: WindowIndex, records: Sequence[RecordPlan]) -> list[str]:
    notes = ["the files' splits are kept; --test trains on all their training windows, and scores their test"]
    shared_count, has_empty_valid = 0, False
    for _, group in groupby((r for r in records if not r.is_target), lambda record: record.domain):
        train, valid, test = (record.view_indices for record in group)
        has_empty_valid |= len(test) > 0 and not len(valid)
        if len(test):
            windows = map(index.get_windows, (test, np.concatenate([train, valid])))
            shared_count += int(find_overlapping_windows(*windows).sum())
    if has_empty_valid:
        notes.append(
            "where training windows overlap throughout, valid is empty, so a run needs --test for a score"
        )
    if shared_count:
        notes.append(
            f"{shared_count:,} test windows share samples with their domain's training windows, "
            "which inflates the scores of a model that is trained on that domain's labels"
        )
    return notes


def _encode_classes(index: WindowIndex) -> tuple[tuple[str, ...], np.ndarray]:
    """Return the names of the labels that have a window, and each label code's index among them."""
    present_codes = set(np.unique(index.source_windows.label_codes).tolist())
    codes = [code for code in index.class_order if code in present_codes]
    names = tuple(index.label_names[code] for code in codes)
    absent_names = ", ".join(
        index.label_names[code] for code in index.class_order if code not in present_codes
    )
    if absent_names:
        index.diagnostics.notes.append(f"labels excluded for having no window: {absent_names[:500]}")
    if len(codes) < 2:
        raise UserError(
            f"two classes are required, but the windows have {f'only {names[0]!r}' if names else 'no labels'}"
            + (f"; no complete window has the label {absent_names[:200]}" if absent_names else "")
            + ("; in y, -1 means unlabelled" if index.is_presegmented else "")
            + ("" if index.label_names else "; see --label_column, --path_pattern and --labels")
        )
    # MISSING_CODE, which is -1, indexes the extra last entry.
    class_by_code = np.full(len(index.label_names) + 1, UNLABELED, np.int32)
    class_by_code[codes] = np.arange(len(codes))
    return names, class_by_code
