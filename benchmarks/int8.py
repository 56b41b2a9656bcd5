"""Compute the table of docs/deploying.md: advskm_plus beside its int8 export. An interrupted command resumes.

python -m benchmarks.int8 [--jobs=2] [--report]
"""

from typing import Any

import numpy as np

from advskm_tf.plus.fitting import adapt_model
from advskm_tf.utils.workers import limit_blas_threads
from benchmarks.measuring import print_row
from benchmarks.result_store import ResultStore, Trial, format_number, run_benchmark
from benchmarks.tasks import CODATS_ROWS, SUITE_ROWS, DataDirectories, build_task
from benchmarks.trials import fit_source, score_model

ROWS = SUITE_ROWS | {"UCI HAR": CODATS_ROWS["UCI HAR"][:4]}
_COLUMNS = {"change": "Change by int8", "model": "Model, kB", "arena": "Arena, kB"}


def run_trial(trial: Trial, directories: DataDirectories) -> dict[str, Any]:
    """Distil and quantise a model, and score it in TensorFlow Lite Micro."""
    from advskm_tf.export.distillation import distill_model
    from advskm_tf.export.quantization import load_micro_model, quantize_model

    task = build_task(trial.pair, directories)
    with limit_blas_threads():
        model = adapt_model(fit_source(task, trial.seed), task.target.x).model
    student, scaling = distill_model(model.predict_probabilities, task.target.x, task.source.x, trial.seed)
    content = quantize_model(student, scaling, task.target.x)
    if (micro := load_micro_model(content)) is None:
        raise SystemExit("this benchmark needs tflite-micro: pip install '.[micro]'")
    runtime, arena_size = micro
    return {
        "change": task.score_predictions(runtime(task.test.x).argmax(1)) - score_model(model, task),
        "model": len(content) / 1000,
        "arena": arena_size / 1000,
    }


def report_accuracy(store: ResultStore) -> None:
    """Print each row's means over its pairs, with seed 0."""
    table = np.array(
        [[store.get_values("int8", name, pairs, [0]).mean() for name in _COLUMNS] for pairs in ROWS.values()]
    )
    print_row("", *_COLUMNS.values(), header=True)
    for name, row in zip([*ROWS, "Mean"], [*table, table.mean(0)], strict=True):
        print_row(name, *map(format_number, row))


if __name__ == "__main__":
    trials = [Trial("int8", pairs[index]) for index in range(4) for pairs in ROWS.values()]
    run_benchmark(__doc__, "results/int8.jsonl", trials, run_trial, [report_accuracy])
