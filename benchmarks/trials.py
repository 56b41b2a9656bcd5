"""The trials of the accuracy benchmark."""

from dataclasses import replace
from typing import Any

import numpy as np

from advskm_tf.classifier import Classifier
from advskm_tf.config import Config
from advskm_tf.data.task import create_task
from advskm_tf.data.types import Windows
from advskm_tf.evaluation.trust import diagnose_predictions
from advskm_tf.plus.ablation import AblationConfig
from advskm_tf.plus.fitting import AdaptedModel, adapt_model, build_unadapted_model
from advskm_tf.plus.source_statistics import SourceStatistics
from advskm_tf.plus.views import VIEW_NAMES
from advskm_tf.utils.workers import limit_blas_threads
from benchmarks.result_store import Trial
from benchmarks.tasks import HARD_CASES, TARGET_ONLY_CASES, BenchmarkTask, DataDirectories, build_task

ABLATIONS = {
    "advskm_plus": AblationConfig(),
    **{
        f"no {name} view": AblationConfig(views=tuple(view for view in VIEW_NAMES if view != name))
        for name in VIEW_NAMES
    },
    **{
        f"no {name}": replace(AblationConfig(), **{name: False})  # type: ignore[arg-type]
        for name in vars(AblationConfig())
        if name != "views"
    },
}
# The ablation of the class prior check is also scored in this case.
ABLATION_CASE = "mostly one class"


def run_trial(trial: Trial, directories: DataDirectories) -> dict[str, Any]:
    """Return the measurements of `trial`, whose kind is "none", "plus", "hard cases" or "ablation"."""
    if trial.kind == "none":
        return _run_baseline(trial, directories)
    with limit_blas_threads():
        return {"plus": _run_plus, "hard cases": _run_hard_cases, "ablation": _run_ablation}[trial.kind](
            trial, directories
        )


def fit_source(task: BenchmarkTask, seed: int, windows: Windows | None = None) -> SourceStatistics:
    """Return the statistics of `windows`, which default to the task's source."""
    return SourceStatistics.fit([windows or task.source], task.class_count, task.sensors, seed)


def score_model(model: Classifier, task: BenchmarkTask) -> float:
    """Return the accuracy on the task's test windows, in percent."""
    return task.score_predictions(model.predict_probabilities(task.test.x).argmax(1))


def measure_adaptation(adapted: AdaptedModel, task: BenchmarkTask, prefix: str = "") -> dict[str, Any]:
    """Return the accuracy under the name `prefix`, and the diagnosis beside the balanced accuracy."""
    model, evidence, _ = adapted
    predictions = model.predict_probabilities(task.test.x).argmax(1)
    names = list(map(str, range(task.class_count)))
    trust = diagnose_predictions(evidence.predictions, names, (), model.source.class_prior, evidence)
    ratios = [
        trust.predicted_proportions[name] / prior for name, prior in trust.source_proportions.items() if prior
    ]
    agreement = list(trust.view_agreement.values()) or [0]
    return {
        prefix: task.score_predictions(predictions),
        f"{prefix}/trust": {
            "level": trust.level,
            "accuracy": task.score_predictions(predictions, is_balanced=True),
            "proportion_ratio": min(ratios),
            "measures": [
                *(evidence.source_skill, evidence.similarity, min(trust.stability.values())),
                *(min(agreement), float(np.mean(agreement))),
            ],
        },
    }


def _run_baseline(trial: Trial, directories: DataDirectories) -> dict[str, Any]:
    """Return the accuracy of `none --preset=fast` in each case that leaves the source unchanged."""
    from advskm_tf.training.trainer import Trainer

    source = build_task(trial.pair, directories).source
    config = Config.create(method="none", preset="fast", seed=trial.seed)
    model = Trainer(config, create_task([source], None, source.y.max() + 1, is_raw=True)).fit().model
    return {
        case: score_model(model, build_task(trial.pair, directories, case, trial.seed))
        for case in TARGET_ONLY_CASES
    }


def _run_plus(trial: Trial, directories: DataDirectories) -> dict[str, Any]:
    task = build_task(trial.pair, directories)
    source = fit_source(task, trial.seed)
    return {
        **measure_adaptation(adapt_model(source, task.target.x), task),
        "unadapted": score_model(build_unadapted_model(source), task),
    }


def _run_hard_cases(trial: Trial, directories: DataDirectories) -> dict[str, Any]:
    whole_source = fit_source(build_task(trial.pair, directories), trial.seed)
    results: dict[str, Any] = {}
    for case in HARD_CASES:
        task = build_task(trial.pair, directories, case, trial.seed)
        source = whole_source if case in TARGET_ONLY_CASES else fit_source(task, trial.seed)
        results |= measure_adaptation(adapt_model(source, task.target.x), task, case)
        results[f"{case}/unadapted"] = score_model(build_unadapted_model(source), task)
    return results


def _run_ablation(trial: Trial, directories: DataDirectories) -> dict[str, Any]:
    task, hard_task = (build_task(trial.pair, directories, case) for case in ("", ABLATION_CASE))
    whole_source, results = fit_source(task, trial.seed), {}
    for name, ablation in ABLATIONS.items():
        source = replace(
            whole_source, views={k: v for k, v in whole_source.views.items() if k in ablation.views}
        )
        if not ablation.augmentation:
            source = SourceStatistics.fit([task.source], task.class_count, task.sensors, trial.seed, ablation)
        results[name] = score_model(adapt_model(source, task.target.x, ablation=ablation).model, task)
        if name in ("advskm_plus", "no class_prior_check"):
            results[f"{name}/hard"] = score_model(
                adapt_model(source, hard_task.target.x, ablation=ablation).model, hard_task
            )
    return results
