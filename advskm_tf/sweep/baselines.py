"""Classical classifiers that do not adapt. A sweep fits and scores them, and stores no model."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from advskm_tf.config import Config, Role, get_defaults
from advskm_tf.data.run_data import create_training_task, load_run_data
from advskm_tf.data.types import UNLABELED, Windows
from advskm_tf.evaluation.metrics import compute_classification_scores, compute_confusion_matrix
from advskm_tf.evaluation.selection import SELECTIONS
from advskm_tf.registry import METHODS, import_object
from advskm_tf.runs.directory import RunDirectory, get_library_versions
from advskm_tf.runs.run_start import write_run_start
from advskm_tf.sweep.scorecard import METRIC_TAGS, describe_run, write_scorecard
from advskm_tf.utils.workers import limit_blas_threads

# Maps windows to class indices.
Predictor = Callable[[np.ndarray], np.ndarray]

_BAND_COUNT = 16


def train_forest(windows: Windows, seed: int) -> Predictor:
    """Train 100 trees on each channel's mean, deviation, extremes, mean absolute slope and 16 bands."""
    from sklearn.ensemble import RandomForestClassifier

    def compute_features(x: np.ndarray) -> np.ndarray:
        power = np.abs(np.fft.rfft(x, axis=1)[:, 1:]) ** 2
        bands = [np.log(band.mean(1) + 1e-9) for band in np.array_split(power, _BAND_COUNT, 1) if band.size]
        slope = np.abs(np.diff(x, axis=1)).sum(1) / max(x.shape[1] - 1, 1)
        return np.hstack([x.mean(1), x.std(1), x.min(1), x.max(1), slope, *bands])

    forest = RandomForestClassifier(random_state=seed).fit(compute_features(windows.x), windows.y)
    return lambda x: forest.predict(compute_features(x))


def train_minirocket(windows: Windows, seed: int) -> Predictor:
    """Train aeon's MiniRocket classifier (Dempster, Schmidt and Webb, KDD 2021) with its defaults."""
    from aeon.classification.convolution_based import MiniRocketClassifier

    classifier = MiniRocketClassifier(random_state=seed).fit(windows.x.transpose(0, 2, 1), windows.y)
    return lambda x: classifier.predict(x.transpose(0, 2, 1))


def run_baseline(config: Config, directory: RunDirectory) -> None:
    """Fit the baseline that `config` names on its labelled windows, and write the run with its scorecard."""
    data = load_run_data(config, config.test)
    task = create_training_task(config, data)
    train_classifier = import_object(METHODS[config.method].fit_path)
    test_windows = (data if config.test else load_run_data(config, test=True)).held_out.target
    assert test_windows is not None
    test_windows = test_windows[: config.eval_max_examples or None]
    test_windows = test_windows[test_windows.y != UNLABELED]
    with directory.hold_lock(), limit_blas_threads():
        directory.require_compatible(config, data.hash)
        start_time = time.process_time()
        labeled = Windows.concatenate([*task.sources, *filter(None, [task.labeled_target])])
        predict_classes = train_classifier(labeled, config.seed)
        cpu_seconds, class_names, scores = time.process_time() - start_time, data.dataset_info.class_names, {}
        if len(test_windows):
            one_hot = np.eye(len(class_names))[data.class_indices[predict_classes(test_windows.x)]]
            metrics = compute_classification_scores(test_windows.y, one_hot, class_names)
            entry: dict[str, Any] = {metric: float(metrics[tag]) for metric, tag in METRIC_TAGS.items()}
            entry |= {
                "checkpoint": 0,
                "confusion": compute_confusion_matrix(test_windows.y, one_hot).tolist(),
            }
            scores = dict.fromkeys(SELECTIONS, entry)
        write_run_start(
            directory, config, data, task, get_defaults(config.method, config.preset, Role.LEARNING)
        )
        directory.write_cpu_seconds(cpu_seconds)
        directory.mark_finished()
        versions = dict.fromkeys(("training", "scoring"), get_library_versions())
        write_scorecard(
            directory.logdir, describe_run(directory, data) | {"scores": scores, "versions": versions}
        )
