"""The trials of the benchmark of adaptation without sources, labels and novelty."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from advskm_tf.config import Config
from advskm_tf.data.task import create_task
from advskm_tf.evaluation.novelty import NoveltyDetector
from advskm_tf.evaluation.suggestions import select_windows
from advskm_tf.plus.fitting import adapt_model, build_unadapted_model
from advskm_tf.plus.model import PlusModel
from advskm_tf.sweep.baselines import train_forest
from advskm_tf.utils.workers import limit_blas_threads
from benchmarks.result_store import Trial
from benchmarks.tasks import BenchmarkTask, DataDirectories, build_task
from benchmarks.trials import fit_source, measure_adaptation, score_model

LABELS_PER_CLASS = (1, 2, 5, 10)
# Only this budget is run with every seed.
MAIN_BUDGET = 2


def run_trial(trial: Trial, directories: DataDirectories) -> dict[str, Any]:
    """Return the measurements of `trial`, whose kind is "labels", "network" or "novelty"."""
    run_kind = {"labels": _run_labels, "network": _run_network, "novelty": _run_novelty}[trial.kind]
    with limit_blas_threads():
        return run_kind(build_task(trial.pair, directories), trial.seed)


def _draw_indices(task: BenchmarkTask, budget: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).permutation(len(task.target))[: budget * task.class_count]


def _run_labels(task: BenchmarkTask, seed: int) -> dict[str, Any]:
    """Start from a stored model that has no target, as `adapt` does."""
    source = PlusModel.from_bytes(build_unadapted_model(fit_source(task, seed)).to_bytes()).source
    model = adapt_model(source, task.target.x).model
    results: dict[str, Any] = {"suggested/0": score_model(model, task)}
    for budget in (MAIN_BUDGET,) if seed else LABELS_PER_CLASS:
        random_windows = task.target[_draw_indices(task, budget, seed)]
        suggested = task.target[select_windows(model, task.target.x, len(random_windows))]
        results |= measure_adaptation(
            adapt_model(source, task.target.x, suggested), task, f"suggested/{budget}"
        )
        results[f"random/{budget}"] = score_model(
            adapt_model(source, task.target.x, random_windows).model, task
        )
        results[f"forest/{budget}"] = task.score_predictions(train_forest(random_windows, seed)(task.test.x))
        results[f"target only/{budget}"] = score_model(
            build_unadapted_model(fit_source(task, seed, suggested)), task
        )
    return results


def _run_network(task: BenchmarkTask, seed: int) -> dict[str, Any]:
    """Apply SHOT, and fine-tuning on random labels, to `--method=none --preset=fast`."""
    from advskm_tf.training.shot import adapt_network
    from advskm_tf.training.trainer import Trainer

    config = Config.create(method="none", preset="fast", seed=seed)
    model = (
        Trainer(config, create_task([task.source], None, task.class_count, is_raw=True))
        .fit()
        .build_stock_model()
    )
    content = model.to_bytes()
    results = {
        "fine-tuning/0": score_model(model, task),
        "shot": score_model(adapt_network(content, task.target.x, None, task.class_count, seed), task),
    }
    for budget in LABELS_PER_CLASS:
        labeled = task.target[_draw_indices(task, budget, seed)]
        tuned = adapt_network(content, task.target.x, labeled, task.class_count, seed, use_target=False)
        results[f"fine-tuning/{budget}"] = score_model(tuned, task)
    return results


def _run_novelty(task: BenchmarkTask, seed: int) -> dict[str, Any]:
    """Withhold each class in turn from the source: from the target too, and then from the source alone."""
    rows = []
    for label in np.unique(task.test.y):
        source = fit_source(task, seed, task.source[task.source.y != label])
        known = task.target.x[task.target.y != label]
        model, _, outputs = adapt_model(source, known)
        detector = NoveltyDetector.from_outputs(known, [outputs], True, False)
        scores = detector.compute_scores(task.test.x, model.compute_outputs(task.test.x))
        suggested = select_windows(
            adapt_model(source, task.target.x).model, task.target.x, 2 * (task.class_count - 1)
        )
        is_new = task.test.y == label
        rows.append(
            [roc_auc_score(is_new, scores), np.mean(scores[~is_new] >= 1), label in task.target.y[suggested]]
        )
    return dict(zip(("auroc", "flagged", "suggested"), np.mean(rows, 0).tolist(), strict=True))
