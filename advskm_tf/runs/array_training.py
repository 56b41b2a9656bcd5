"""Training on arrays, for the estimator. TensorFlow is loaded only for a network."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from advskm_tf.config import Config, Role
from advskm_tf.data.block_splits import split_domain
from advskm_tf.data.overlap import locate_windows
from advskm_tf.data.run_data import RunData, create_training_task
from advskm_tf.data.types import DomainWindows, Windows
from advskm_tf.registry import METHODS
from advskm_tf.runs.fitting import FittedModel, NetworkAssessor, fit_closed_form, log_trust
from advskm_tf.runs.run_start import get_model_names
from advskm_tf.runs.stored_models import load_run
from advskm_tf.runs.train import train
from advskm_tf.utils.errors import UserError


def train_in_memory(config: Config, data: RunData) -> FittedModel:
    """Return a trained model, without writing a file."""
    task, names = create_training_task(config, data), get_model_names(config, data)
    if METHODS[config.method].is_closed_form:
        fitted = fit_closed_form(config, task, names)
    else:
        from advskm_tf.training.trainer import Trainer

        model = Trainer(config, task).fit().build_stock_model()
        fitted = NetworkAssessor(task, names, config.seed).assess_model(model)
    log_trust(fitted.trust)
    return fitted


def train_in_directory(config: Config, data: RunData, selection: str) -> tuple[FittedModel, Config, Path]:
    """Return the model of `selection`, the run's settings and its log directory.

    The run is named by a hash of its data and settings, so the same fit resumes and no other collides.
    """
    if selection == "best_source":
        training, held_out = zip(*map(_hold_out_windows, data.training.sources), strict=True)
        data = replace(
            data, training=replace(data.training, sources=training), held_out=DomainWindows(held_out)
        )
        if not any(held_out):
            raise UserError(
                "selection='best_source' found no windows to hold out: X has too few that do not overlap"
            )
    parts = [
        part for split in (data.training, data.held_out) for side in split.sides.values() for part in side
    ]
    parts += [data.labeled_target] if data.labeled_target else []
    digest = hashlib.sha256(json.dumps([data.dataset_info.to_dict(), list(map(len, parts))]).encode())
    for windows in parts:
        digest.update(np.ascontiguousarray(windows.x).data)
        digest.update(windows.y.data)
    data = replace(data, hash=digest.hexdigest())
    digest.update(json.dumps(config.to_dict(Role.LEARNING), sort_keys=True).encode())
    config = replace(config, uid=config.uid or digest.hexdigest()[:10])
    directory = train(config, stop_signals=(), data=data).directory
    run = load_run(directory, selection)
    return run.fitted, run.config, directory.logdir


def _hold_out_windows(source: Windows) -> tuple[Windows, Windows]:
    """Return the training windows, and a fifth that shares no sample with them."""
    splits = split_domain(source.y, *locate_windows(source.x), source.x.shape[1])
    return source[np.concatenate([splits["train"], splits["valid"]])], source[splits["test"]]
