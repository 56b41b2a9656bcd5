"""The files that a sweep adds to a run's log directory: its test scores and features, or its failure."""

import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from advskm_tf.data.run_data import RunData
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.migrations import format_1
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import read_yaml, write_text
from advskm_tf.utils.stored_format import FORMAT_VERSION, report_damage, require_supported_version

# JSON, because a report reads thousands of these, and YAML is slow to parse.
SCORES_FILE_NAME = "scores.json"
FEATURES_FILE_NAME = "features.npz"
FAILURE_FILE_NAME = "failed.txt"
METRIC_TAGS = {"accuracy": "accuracy_task", "macro_f1": "f1score_macro_task"}


def describe_run(directory: RunDirectory, data: RunData) -> dict[str, Any]:
    """Return the entries of a scorecard that do not depend on the model."""
    return {
        "config": directory.read_config().to_dict(),
        "data_hash": data.hash,
        "class_names": data.dataset_info.class_names,
        "simulated": data.dataset_info.is_simulated,
        "labeled_window_count": len(data.labeled_target or ()),
        "cpu_seconds": directory.read_cpu_seconds(),
        "curves": {},
    }


def write_scorecard(logdir: Path, scorecard: dict[str, Any]) -> None:
    """Write the run's scorecard, and delete its failure file."""
    write_text(logdir / SCORES_FILE_NAME, json.dumps({"format_version": FORMAT_VERSION, **scorecard}))
    clear_failure(logdir)


def read_scorecard(logdir: Path) -> dict[str, Any] | None:
    """Return the scorecard, or None if the run is unfinished, unscored, or trained further since scoring."""
    path = logdir / SCORES_FILE_NAME
    if not (path.exists() and RunDirectory(logdir, logdir).is_finished):
        return None
    with report_damage(path, "delete it, and the run is scored again"):
        scorecard = json.loads(path.read_bytes())
        require_supported_version(scorecard["format_version"], path)
        scorecard["config"] = format_1.migrate_settings(scorecard["config"])
    with report_damage(logdir / "config.yaml"):
        settings = format_1.migrate_settings(read_yaml(logdir / "config.yaml"))
    return scorecard if scorecard["config"] == settings else None


def read_features(logdir: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the arrays `features`, `labels` and `is_target`, each with one row per sampled window."""
    path = logdir / FEATURES_FILE_NAME
    try:
        with np.load(path) as arrays:
            return arrays["features"], arrays["labels"], arrays["is_target"]
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError) as error:
        raise UserError(f"{path} is damaged; delete {SCORES_FILE_NAME} beside it to score again") from error


def write_failure(logdir: Path, message: str) -> None:
    """Write the run's failure file."""
    write_text(logdir / FAILURE_FILE_NAME, f"{message}\n")


def clear_failure(logdir: Path) -> None:
    """Delete the run's failure file, if it exists."""
    (logdir / FAILURE_FILE_NAME).unlink(missing_ok=True)


def read_failure(logdir: Path) -> str | None:
    """Return the error message, or None. It is the failure file's first line; a traceback may follow it."""
    path = logdir / FAILURE_FILE_NAME
    return path.read_text(encoding="utf-8").partition("\n")[0] if path.exists() else None
