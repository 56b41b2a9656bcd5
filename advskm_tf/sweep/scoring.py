"""Computes the scorecard of a finished run, from which a report is built without the model or the data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from advskm_tf.classifier import Classifier
from advskm_tf.data.run_data import RunData
from advskm_tf.data.types import DomainWindows, Windows
from advskm_tf.evaluation.selection import LAST, SELECTIONS, SIDE_BY_SELECTION, get_accuracy_tag
from advskm_tf.registry import METHODS
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.evaluate import RunEvaluator
from advskm_tf.runs.events import read_scalars
from advskm_tf.runs.stored_models import get_selected_checkpoint
from advskm_tf.sweep.baselines import run_baseline
from advskm_tf.sweep.scorecard import FEATURES_FILE_NAME, METRIC_TAGS, describe_run, write_scorecard
from advskm_tf.utils.files import atomic_write

_MAX_PLOTTED_WINDOWS = 300


def score_run(directory: RunDirectory, **overrides: Any) -> None:
    """Write the scorecard, with each selection's scores on the test split. `overrides` may set `datadir`."""
    if METHODS[(config := directory.read_config()).method].fit_path:
        return run_baseline(replace(config, **overrides), directory)
    evaluator = RunEvaluator(directory, **overrides)
    last_run, data = evaluator.load_run(LAST), evaluator.data
    # The upper bound has no target, and is scored on its sources.
    side = "target" if evaluator.config.target else "source"
    test_windows = DomainWindows(target=data.held_out.target) if side == "target" else data.held_out
    scores = {}
    for selection in SELECTIONS:
        if (number := get_selected_checkpoint(directory, selection)) is None:
            continue
        evaluation = evaluator.evaluate_selection(selection, test_windows, "validation")
        if side in evaluation.confusion_matrices:
            tags = {metric: f"{tag}/{side}/validation" for metric, tag in METRIC_TAGS.items()}
            scores[selection] = {
                "checkpoint": number,
                **{metric: evaluation.scores[tag] for metric, tag in tags.items()},
                "confusion": evaluation.confusion_matrices[side].tolist(),
            }

    _save_features(directory.logdir / FEATURES_FILE_NAME, last_run.model, data)
    curves = {
        name: read_scalars(directory.logdir, get_accuracy_tag(name)) for name in SIDE_BY_SELECTION.values()
    }
    content = describe_run(directory, data) | {
        "scores": scores,
        "curves": {name: points for name, points in curves.items() if points},
        "trust": last_run.fitted.trust and last_run.fitted.trust.to_dict(),
        "versions": evaluator.versions,
    }
    write_scorecard(directory.logdir, content)


def _save_features(path: Path, model: Classifier, data: RunData) -> None:
    """Save the features of a seeded sample of each side's windows, from all splits."""
    samples = {}
    for side, parts in data.training.sides.items():
        windows = Windows.concatenate([*parts, *data.held_out.sides.get(side, ())])
        samples[side] = windows[np.random.default_rng(0).permutation(len(windows))[:_MAX_PLOTTED_WINDOWS]]
    windows, is_target = DomainWindows([samples["source"]], samples.get("target")).concatenate_domains()
    with atomic_write(path) as partial_path:
        np.savez(
            partial_path, features=model.compute_features(windows.x), labels=windows.y, is_target=is_target
        )
