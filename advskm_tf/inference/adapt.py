"""Adaptation of a stored run to new recordings, and the suggestion of windows to label."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from advskm_tf.data.importer.label_tables import read_labeled_rows
from advskm_tf.data.importer.name_normalization import get_natural_sort_key, group_indices
from advskm_tf.data.importer.recordings import inherit_options, read_recordings
from advskm_tf.data.run_data import get_channel_names
from advskm_tf.data.types import Windows
from advskm_tf.evaluation.suggestions import sample_candidates, select_windows
from advskm_tf.inference.predict import build_origin_table, escape_names
from advskm_tf.inference.window_page import render_window_page
from advskm_tf.plus.fitting import MAX_TARGET_WINDOW_COUNT
from advskm_tf.runs.adaptation import save_adapted_run
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.fitting import ModelNames, adapt_fitted_model, log_trust
from advskm_tf.runs.stored_models import load_run
from advskm_tf.utils.arrays import sample_indices
from advskm_tf.utils.errors import UserError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RecordingRequest:
    """A stored run, and the recordings to apply it to.

    Attributes
    ----------
    paths : sequence of Path
        Files and directories.
    selection : {"last", "best_source", "best_target"}
    overrides : mapping
        Fields of `ImportOptions` that replace those with which the run's data was imported.
    labels_path : Path or None
        A table of the windows or time ranges that the user has labelled.
    """

    directory: RunDirectory
    paths: Sequence[Path]
    selection: str
    overrides: Mapping[str, Any]
    labels_path: Path | None


def adapt_run(
    request: RecordingRequest, logdir: Path, modeldir: Path, uid: str = "", pool: bool = False
) -> Iterator[RunDirectory]:
    """Yield a new run for each domain of the recordings, or with `pool` one for all of them."""
    options = inherit_options(request.directory.read_metadata().dataset_info, request.overrides)
    _, index, labeled = read_recordings(request.paths, options, request.labels_path)
    run, windows = load_run(request.directory, request.selection), index.target_windows
    channel_names = get_channel_names(run.config, run.metadata.dataset_info)
    groups = group_indices(0 * windows.domain_codes if pool else windows.domain_codes)
    for code in sorted(groups, key=lambda code: get_natural_sort_key(index.domain_names[code])):
        domain = "pooled" if pool else index.domain_names[code]
        indices = groups[code][sample_indices(len(groups[code]), MAX_TARGET_WINDOW_COUNT)]
        target = run.trim_windows(index.get_windows(windows.view_indices[indices]))
        domain_labeled, class_names = None, run.metadata.class_names
        if labeled:
            selected, class_names = labeled.encode_labels(class_names, None if pool else code)
            domain_labeled = Windows(run.trim_windows(selected.x), selected.y) or None
        names = ModelNames(class_names, channel_names)
        fitted = adapt_fitted_model(run.fitted, target, domain_labeled, names, run.config.seed)
        domain_uid = f"{uid}_{code}" if uid and len(groups) > 1 else uid
        directory = save_adapted_run(
            request.directory,
            fitted,
            class_names,
            domain,
            target,
            domain_labeled,
            logdir,
            modeldir,
            domain_uid,
        )
        label_count = len(domain_labeled or ())
        logger.info("Adapted to %s, with %s windows and %d labels.", domain, f"{len(target):,}", label_count)
        log_trust(fitted.trust)
        yield directory


def suggest_windows(request: RecordingRequest, count: int | None) -> tuple[pl.DataFrame, str]:
    """Return a table of `count` windows of each domain, by default two a class, and their HTML page."""
    options = inherit_options(request.directory.read_metadata().dataset_info, request.overrides)
    files, index, labeled = read_recordings(request.paths, options, request.labels_path)
    run, windows = load_run(request.directory, request.selection), index.target_windows
    chosen = []
    for code, indices in group_indices(windows.domain_codes).items():
        known = None
        if labeled:
            indices = indices[~np.isin(windows.view_indices[indices], labeled.view_indices)]
            known = run.trim_windows(labeled.x[labeled.domain_codes == code])
        if len(indices := indices[sample_candidates(len(indices))]):
            candidates = run.trim_windows(index.get_windows(windows.view_indices[indices]))
            domain_count = min(count or 2 * len(run.metadata.class_names), len(indices))
            chosen.append(indices[select_windows(run.model, candidates, domain_count, known)])
    if not chosen:
        raise UserError(f"every window already has a label in {request.labels_path}")
    indices = np.sort(np.concatenate(chosen))
    probabilities = run.model.predict_probabilities(
        run.trim_windows(index.get_windows(windows.view_indices[indices]))
    )
    table = build_origin_table(index, files)[indices].drop("end_time", strict=False)
    table = table.with_columns(
        predicted=escape_names(run.metadata.class_names, probabilities.argmax(1)),
        label=pl.lit(None, pl.String),
    )
    page = render_window_page(index, indices, table, probabilities.max(1), run.metadata.class_names)
    if request.labels_path:
        earlier = read_labeled_rows(request.labels_path, options)
        table = pl.concat([table.cast(pl.String), earlier], how="diagonal")
    return table, page
