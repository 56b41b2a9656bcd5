"""The run directory of a model that was adapted from another run."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from advskm_tf.data.types import Windows
from advskm_tf.evaluation.input_scale import compute_rms_ranges
from advskm_tf.runs.directory import RunDirectory, get_library_versions
from advskm_tf.runs.fitting import FittedModel
from advskm_tf.runs.stored_models import save_fitted_model
from advskm_tf.utils.errors import UserError

_MAX_UID_LENGTH = 40


def save_adapted_run(
    parent: RunDirectory,
    fitted: FittedModel,
    class_names: Sequence[str],
    domain: str,
    target: np.ndarray,
    labeled: Windows | None,
    logdir: Path,
    modeldir: Path,
    uid: str = "",
) -> RunDirectory:
    """Write a new, finished run. No existing run is replaced.

    Parameters
    ----------
    parent : RunDirectory
    fitted : FittedModel
    class_names : sequence of str
    domain : str
        The name of the new target.
    target : ndarray of shape (window, time, channel)
    labeled : Windows or None
    logdir, modeldir : Path
        The directories that hold the new run's.
    uid : str
        The middle of the run's name. By default `adapted_DOMAIN`, with a number if that exists.

    Returns
    -------
    RunDirectory
    """
    config, metadata = parent.read_config(), parent.read_metadata()
    config = replace(
        config,
        target=domain.replace(",", "_"),
        # Without a target, the parent read the sources' channels.
        target_feature_subset=config.target_feature_subset if config.target else config.source_feature_subset,
        labels="",
        logdir=str(logdir),
        modeldir=str(modeldir),
        subdir=True,
        debugnum=-1,
    )
    base = "adapted_" + re.sub(r"[^\w.]", "_", domain)[:_MAX_UID_LENGTH]
    for candidate in [uid] if uid else itertools.chain([base], (f"{base}_{n}" for n in itertools.count(2))):
        config = replace(config, uid=candidate)
        if _create_directories(directory := RunDirectory.from_config(config)):
            break
    else:
        raise UserError(f"the run {directory.logdir.name} exists; choose another --uid")
    save_fitted_model(directory, fitted)
    metadata = replace(
        metadata,
        input_spec=replace(metadata.input_spec, class_count=len(class_names)),
        data_hash="",
        versions=get_library_versions(),
        class_names=tuple(class_names),
        rms_ranges=compute_rms_ranges([target], metadata.input_spec.sensors, metadata.rms_ranges),
        has_checkpoints=False,
        labeled_window_count=len(labeled or ()),
        parent=parent.logdir.resolve().name,
    )
    directory.write_metadata(config, metadata)
    directory.mark_finished()
    return directory


def _create_directories(directory: RunDirectory) -> bool:
    """Return whether the name was unused. Creating the log directory reserves it."""
    if directory.modeldir.exists():
        return False
    try:
        directory.logdir.mkdir(parents=True)
    except FileExistsError:
        return False
    return True
