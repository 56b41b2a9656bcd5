"""What every training run logs and writes before its model."""

import logging
from collections.abc import Mapping
from typing import Any

from advskm_tf.config import Config
from advskm_tf.data.run_data import RunData, get_channel_names
from advskm_tf.data.task import Task
from advskm_tf.evaluation.input_scale import compute_rms_ranges
from advskm_tf.registry import METHODS
from advskm_tf.runs.directory import RunDirectory, RunMetadata, get_library_versions
from advskm_tf.runs.fitting import ModelNames
from advskm_tf.runs.stored_models import remove_fitted_models

logger = logging.getLogger(__name__)


def get_model_names(config: Config, data: RunData) -> ModelNames:
    """Return the classes and channels of the run's model."""
    info = data.dataset_info
    return ModelNames(
        tuple(info.class_names[index] for index in data.class_indices), get_channel_names(config, info)
    )


def log_run_start(config: Config, data: RunData, schedule: str) -> None:
    """Log the run's domains, its seed and `schedule`, and warn about its target's labels."""
    logger.info(
        "%s on %s%s, %s → %s: seed %d, %s",
        config.method,
        config.dataset,
        " (simulated)" if data.dataset_info.is_simulated else "",
        config.sources,
        config.target or "no target",
        config.seed,
        schedule,
    )
    if data.labeled_target:
        logger.info("Training on %d labelled target windows, which are not scored.", len(data.labeled_target))
    if data.depends_on_target_labels:
        logger.warning(
            "Warning: this data set was imported by version 0.1, where the target's labels set its windows, "
            "its splits and the classes. Import it again for a result that does not use them."
        )
    labeled_parts = filter(None, (*data.training.sources, data.labeled_target))
    known_labels = {label for part in labeled_parts for label in set(part.y.tolist())}
    absent_names = [
        data.dataset_info.class_names[label] for label in data.target_labels if label not in known_labels
    ]
    if absent_names:
        logger.warning(
            "Warning: target classes that are absent from the sources count as errors: %s.",
            ", ".join(absent_names),
        )


def write_run_start(
    directory: RunDirectory, config: Config, data: RunData, task: Task, defaults: Mapping[str, Any]
) -> None:
    """Mark the run as unfinished, and write its settings, its metadata and its labelled target windows."""
    directory.mark_unfinished()
    remove_fitted_models(directory)
    if data.labeled_target and config.labels:
        directory.write_labeled_windows(data.labeled_target)
    domains = [source.x for source in task.sources] + ([] if task.target is None else [task.target])
    metadata = RunMetadata(
        data.dataset_info,
        task.input_spec,
        data.hash,
        get_library_versions(),
        defaults,
        tuple(get_model_names(config, data).classes),
        compute_rms_ranges(domains, task.input_spec.sensors),
        has_checkpoints=bool(METHODS[config.method].class_path),
        labeled_window_count=len(data.labeled_target or ()),
    )
    directory.write_metadata(config, metadata)
