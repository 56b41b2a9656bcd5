"""Prediction of classes for the windows of new recordings."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from advskm_tf.config import Config
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.name_normalization import group_indices
from advskm_tf.data.importer.paths import InputFile, list_input_files
from advskm_tf.data.importer.pipeline import read_windows
from advskm_tf.data.importer.recordings import inherit_options, log_window_count
from advskm_tf.data.importer.streaming import read_window_parts
from advskm_tf.data.importer.window_index import WindowIndex
from advskm_tf.data.run_data import get_channel_names, trim_windows
from advskm_tf.evaluation.input_scale import require_training_scale
from advskm_tf.runs.directory import RunDirectory, RunMetadata
from advskm_tf.runs.stored_models import TrainedRun, load_run
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.spreadsheet import escape_formula

logger = logging.getLogger(__name__)

_VALUES_PER_CHUNK, _WINDOWS_PER_CHUNK = 2**22, 2**13
_MAX_CHECKED_WINDOWS = 200
# Above this fraction of unknown windows, the model probably does not fit the recording.
_MAX_UNKNOWN_FRACTION = 0.1


@dataclass(frozen=True)
class Prediction:
    """A model's outputs for the target windows of one recording, or of a part of it.

    Attributes
    ----------
    class_names : tuple of str
        The model's classes, and last the name for an unknown window.
    probabilities : ndarray of shape (window, class)
    novelty : ndarray of shape (window,), or None
    is_unknown : ndarray of shape (window,)
    """

    index: WindowIndex
    files: Sequence[InputFile]
    class_names: tuple[str, ...]
    probabilities: np.ndarray
    novelty: np.ndarray | None
    is_unknown: np.ndarray

    @property
    def classes(self) -> np.ndarray:
        """Each window's index in `class_names`."""
        return np.where(self.is_unknown, len(self.class_names) - 1, self.probabilities.argmax(1))

    def build_table(self) -> pl.DataFrame:
        """Return each window's origin, class, probabilities and novelty, in the order of the rows."""
        columns = {
            "class": escape_names(self.class_names, self.classes),
            **{
                f"p_{name}": column
                for name, column in zip(self.class_names, self.probabilities.T, strict=False)
            },
            **({} if self.novelty is None else {"novelty": self.novelty}),
        }
        origins = build_origin_table(self.index, self.files).drop("end", "end_time", strict=False)
        return origins.hstack(pl.DataFrame(columns)).sort("start", maintain_order=True)


def predict_recordings(
    directory: RunDirectory,
    paths: Sequence[Path],
    selection: str = "last",
    overrides: Mapping[str, Any] = {},
    check_scale: bool = True,
    mark_unknown: bool = True,
    in_parts: bool = True,
) -> Iterator[Prediction]:
    """Classify the windows of recordings, one recording at a time.

    Parameters
    ----------
    directory : RunDirectory
    paths : sequence of Path
        Files and directories.
    selection : {"last", "best_source", "best_target"}
    overrides : mapping
        Fields of `ImportOptions` that replace those with which the run's data was imported.
    check_scale : bool
        Whether to refuse a domain whose values are far outside the scale of the training data.
    mark_unknown : bool
        Whether a window whose novelty reaches the detector's threshold is unknown.
    in_parts : bool
        Whether a long recording may come as several predictions, which bounds memory.

    Yields
    ------
    Prediction
    """
    config, metadata = directory.read_config(), directory.read_metadata()
    options = inherit_options(metadata.dataset_info, overrides)
    recordings: dict[str, list[InputFile]] = {}
    for file in list_input_files(paths, options, Diagnostics()):
        recordings.setdefault(file.recording_key, []).append(file)
    run = None
    for files in recordings.values():
        diagnostics, window_count, unknown_count = Diagnostics(), 0, 0
        checked_domains: set[str] = set()
        parts = (
            read_window_parts(files, options, diagnostics)
            if in_parts
            else [read_windows(files, options, diagnostics)]
        )
        for index in parts:
            if check_scale:
                _check_scale(index, config, metadata, files[0].path, checked_domains)
            # Loaded here, so that an error in the file is reported first.
            run = run or load_run(directory, selection)
            prediction = _classify_recording(run, index, files, mark_unknown)
            window_count += len(prediction.is_unknown)
            unknown_count += int(prediction.is_unknown.sum())
            yield prediction
        log_window_count(window_count, diagnostics, files[0].path)
        if unknown_count > _MAX_UNKNOWN_FRACTION * window_count:
            logger.warning(
                "%s: %.0f%% of the windows fit no class. For another person or machine, run advskm adapt; "
                "--nounknown writes the nearest class.",
                files[0].path,
                100 * unknown_count / window_count,
            )


def build_origin_table(index: WindowIndex, files: Sequence[InputFile]) -> pl.DataFrame:
    """Return each target window's file and domain by name, and the other columns of its origin."""
    return index.origins.select(
        escape_names((file.path for file in files), index.origins["file"]).alias("file"),
        escape_names(index.domain_names, index.target_windows.domain_codes).alias("domain"),
        pl.exclude("file"),
    )


def escape_names(names: Iterable[object], indices: np.ndarray | pl.Series) -> pl.Series:
    """Return the name at each of `indices`, as text that a spreadsheet does not evaluate."""
    return pl.Series([escape_formula(str(name)) for name in names]).gather(indices)


def _classify_recording(
    run: TrainedRun, index: WindowIndex, files: Sequence[InputFile], mark_unknown: bool
) -> Prediction:
    view_indices, detector = index.target_windows.view_indices, run.fitted.novelty
    size = int(np.clip(_VALUES_PER_CHUNK // index.window_view[0].size, 1, _WINDOWS_PER_CHUNK))
    chunks = [
        run.fitted.classify_windows(run.trim_windows(index.get_windows(view_indices[start : start + size])))
        for start in range(0, len(view_indices), size)
    ]
    probabilities = np.concatenate([chunk[0] for chunk in chunks])
    if not np.isfinite(probabilities).all():
        raise UserError(f"{files[0].path} holds values too large for the model")
    novelty, is_unknown = None, np.zeros(len(probabilities), bool)
    if detector:
        novelty = np.concatenate([np.asarray(chunk[1]) for chunk in chunks])
        is_unknown = mark_unknown & (novelty >= detector.threshold)
    names = run.metadata.class_names
    unknown_name = "unknown (novel)" if "unknown" in map(str.casefold, names) else "unknown"
    return Prediction(index, files, (*names, unknown_name), probabilities, novelty, is_unknown)


def _check_scale(
    index: WindowIndex, config: Config, metadata: RunMetadata, path: Path, checked_domains: set[str]
) -> None:
    """Check each domain in the first part that has it, and add it to `checked_domains`."""
    info, windows = metadata.dataset_info, index.target_windows
    for code, indices in group_indices(windows.domain_codes).items():
        if index.domain_names[code] in checked_domains:
            continue
        checked_domains.add(index.domain_names[code])
        view_indices = windows.view_indices[indices[:: len(indices) // _MAX_CHECKED_WINDOWS + 1]]
        require_training_scale(
            trim_windows(index.get_windows(view_indices), config, info, bool(config.target)),
            metadata.rms_ranges,
            metadata.input_spec.sensors,
            get_channel_names(config, info),
            f"{path}, domain {index.domain_names[code]}",
        )
