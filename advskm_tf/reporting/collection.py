"""Discovery of the runs below a directory, from log directories, result files and sweep manifests."""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import fmean
from typing import Any

from advskm_tf.evaluation.selection import LAST, SIDE_BY_SELECTION
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.migrations import format_1
from advskm_tf.sweep.manifest import MANIFEST_FILE_NAME, read_manifest
from advskm_tf.sweep.pairs import Pair
from advskm_tf.sweep.scorecard import METRIC_TAGS, SCORES_FILE_NAME, read_failure, read_scorecard
from advskm_tf.sweep.variants import Variant
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import read_yaml

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    """A run's identity and its scores, or the reason that it has none."""

    name: str
    dataset: str
    # The upper bound's pair has no sources: its target is the domain that it was trained on.
    pair: Pair
    variant: Variant
    # CoDATS has no seeds, so each of its runs is identified by its log directory.
    seed: int | str
    # By selection, then by metric.
    scores: dict[str, dict[str, Any]] = field(default_factory=dict)
    # If there are no scores: "missing", "failed" or "no labels", and the details.
    state: str = ""
    reason: str = ""
    data_hash: str = ""
    # Both are unset for a run that is known only from a result file or a manifest.
    scorecard: dict[str, Any] = field(default_factory=dict)
    logdir: Path | None = None
    # `TrustReport.to_dict`, where the run has one.
    trust: dict[str, Any] | None = None
    labeled_window_count: int = 0


def collect_runs(root: Path, **overrides: Any) -> list[Run]:
    """Return the runs below `root`, after scoring the finished ones that have no current scorecard.

    Parameters
    ----------
    root : Path
        The directory to search recursively for manifests, log directories and result files.
    **overrides
        Settings for the runs that need scoring, such as `datadir`.

    Returns
    -------
    list of Run
        One for each data set, pair, variant and seed, including runs that failed or never started.
    """
    if not root.is_dir():
        raise UserError(f"{root} is not a directory")
    runs = list(_iterate_runs(root, overrides))
    _require_same_records(runs)
    # A run can occur several times: as a log directory, and in one result file for each selection.
    merged_runs: dict[tuple, Run] = {}
    for run in runs:
        key = (run.dataset, run.pair, run.variant, run.seed)
        previous = merged_runs.get(key, run)
        primary = max(
            run, previous, key=lambda run: (bool(run.scorecard), bool(run.scores), bool(run.logdir))
        )
        merged_runs[key] = replace(primary, scores=run.scores | previous.scores | primary.scores)
    if not merged_runs:
        raise UserError(f"there are no runs or result files in {root}")
    return list(merged_runs.values())


def _iterate_runs(root: Path, overrides: dict[str, Any]) -> Iterator[Run]:
    """Yield every occurrence of a run below `root`, with a sweep's runs in the order of its manifest."""
    manifest_logdirs = set()
    for path, subdirectories, file_names in os.walk(root):
        directory = Path(path)
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        if MANIFEST_FILE_NAME in file_names:
            for name, entry in read_manifest(directory).items():
                manifest_logdirs.add(logdir := directory / "logs" / name)
                if RunDirectory(logdir, directory / "models" / name).is_started:
                    yield _read_logdir(logdir, overrides)
                else:
                    yield _mark_unscored(_create_run(name, entry["settings"]), logdir, "not started")
        if (
            {"run.yaml", "config.yaml"} <= set(file_names)
            and directory not in manifest_logdirs
            and not _is_adapted(directory)
        ):
            yield _read_logdir(directory, overrides)
        for name in sorted(set(file_names) - {MANIFEST_FILE_NAME, "run.yaml", "config.yaml"}):
            if name.endswith((".yaml", ".yml")) and not name.startswith("."):
                yield from _read_result_file(directory / name)


def _is_adapted(logdir: Path) -> bool:
    """A run of `adapt` has no test split, and so no scorecard."""
    return not (logdir / SCORES_FILE_NAME).exists() and bool(
        RunDirectory(logdir, logdir).read_metadata().parent
    )


def _create_run(name: str, settings: Mapping[str, Any], **fields: Any) -> Run:
    sources, target = tuple(str(settings["sources"]).split(",")), str(settings["target"] or "")
    pair = Pair(sources, target) if target else Pair((), "+".join(sources))
    seed = settings.get("seed", name)
    return Run(name, str(settings["dataset"]), pair, Variant.from_settings(settings), seed, **fields)


def _mark_unscored(run: Run, logdir: Path, reason: str) -> Run:
    error_message = read_failure(logdir)
    return replace(run, state="failed" if error_message else "missing", reason=error_message or reason)


def _read_logdir(logdir: Path, overrides: dict[str, Any]) -> Run:
    """Return the run in `logdir`. A finished run without a current scorecard is scored first."""
    scorecard, reason = read_scorecard(logdir), "not finished"
    if scorecard is None and (directory := RunDirectory.from_logdir(logdir)).is_finished:
        from advskm_tf.sweep.scoring import score_run

        logger.info("Scoring %s", logdir)
        try:
            score_run(directory, **overrides)
            scorecard = read_scorecard(logdir)
        except (UserError, OSError) as error:
            reason = f"not scored: {error}"
    if scorecard is None:
        run = _create_run(logdir.name, directory.read_config().to_dict(), logdir=logdir)
        return _mark_unscored(run, logdir, reason)
    run = _create_run(
        logdir.name,
        scorecard["config"],
        data_hash=scorecard["data_hash"],
        scorecard=scorecard,
        logdir=logdir,
        **_get_diagnosis(scorecard),
    )
    return _attach_scores(run, scorecard["scores"])


def _get_diagnosis(content: Mapping[str, Any]) -> dict[str, Any]:
    return {"trust": content.get("trust"), "labeled_window_count": content.get("labeled_window_count", 0)}


def _attach_scores(run: Run, scores: dict[str, dict[str, Any]]) -> Run:
    scores = {selection: _add_balanced_accuracy(metrics) for selection, metrics in scores.items()}
    if not run.pair.sources and (best_scores := scores.get("best_source") or scores.get("best_target")):
        # The upper bound's source is the target.
        scores = scores | dict.fromkeys(SIDE_BY_SELECTION, best_scores)
    if scores:
        return replace(run, scores=scores)
    return replace(run, state="no labels", reason="the target's test split has no labels")


def _add_balanced_accuracy(metrics: dict[str, Any]) -> dict[str, Any]:
    """Add the mean recall of the classes that have test windows, if there is a confusion matrix."""
    recalls = [row[index] / sum(row) for index, row in enumerate(metrics.get("confusion", ())) if any(row)]
    return metrics | {"balanced_accuracy": fmean(recalls)} if recalls else metrics


def _read_result_file(path: Path) -> Iterator[Run]:
    """Yield the runs in a result file of `advskm eval` or CoDATS's `main_eval.py`. Other YAML has none."""
    if not re.search(rb"^[- ] config:", path.read_bytes(), re.MULTILINE):
        return
    try:
        for entry in read_yaml(path):
            yield _parse_result_entry(entry, path)
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise UserError(f"{path} is not a valid result file: {error}") from error


def _parse_result_entry(entry: dict[str, Any], path: Path) -> Run:
    if "selection" in entry:
        settings = format_1.migrate_settings(entry["config"])
    else:
        settings = {**entry["config"], "program": "CoDATS"}
    if entry.get("split", "test") != "test":
        settings["scored_on"] = entry["split"]
    if "eval_max_examples" in entry:
        settings["eval_max_examples"] = entry["eval_max_examples"]
    run = _create_run(
        str(entry["logdir"]), settings, data_hash=entry.get("data_hash", ""), **_get_diagnosis(entry)
    )
    hash(run.variant)  # An unhashable setting, such as a list, fails here, where the error can name the file.
    if not entry["results"] or not entry.get("finished", True):
        return replace(run, state="missing", reason=f"not finished when {path.name} was written")
    side = "target" if run.pair.sources else "source"
    tags = {metric: f"{tag}/{side}/validation" for metric, tag in METRIC_TAGS.items()}
    scores = {metric: float(entry["results"][tag]) for metric, tag in tags.items() if tag in entry["results"]}
    return _attach_scores(
        run, {entry.get("selection") or _infer_selection(entry, path): scores} if scores else {}
    )


def _infer_selection(entry: dict[str, Any], path: Path) -> str:
    """Read the selection from the file's name, CoDATS's only record of it, or else assume target labels."""
    if entry["max_accuracy"] is None:
        return LAST
    matches = [selection for selection in SIDE_BY_SELECTION if selection in path.name]
    return matches[-1] if matches else "best_target"


def _require_same_records(runs: list[Run]) -> None:
    first_runs: dict[tuple, Run] = {}
    for run in runs:
        if run.data_hash:
            first = first_runs.setdefault((run.dataset, run.pair, run.variant.settings["normalize"]), run)
            if first.data_hash != run.data_hash:
                raise UserError(
                    f"{first.logdir or first.name} and {run.logdir or run.name} read different records of "
                    f"{run.dataset}, and cannot be compared; report on their directories separately"
                )
