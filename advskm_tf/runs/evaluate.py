"""Evaluation of a stored run on its data, for result files and for sweeps."""

from dataclasses import replace
from typing import Any

from advskm_tf.data.run_data import load_run_data
from advskm_tf.data.types import DomainWindows
from advskm_tf.evaluation.metrics import Evaluation, evaluate_model
from advskm_tf.evaluation.selection import SIDE_BY_SELECTION, uses_target_labels
from advskm_tf.runs.directory import RunDirectory, get_library_versions
from advskm_tf.runs.stored_models import TrainedRun, get_selected_checkpoint, load_run
from advskm_tf.utils.errors import UserError


class RunEvaluator:
    """Scores a run's models on the records that it was trained on, trimmed as in training.

    Parameters
    ----------
    directory : RunDirectory
    test : bool
        Whether the held-out split is test or valid.
    **overrides
        Values for the settings `datadir`, `eval_batch` and `eval_max_examples`.
    """

    def __init__(self, directory: RunDirectory, test: bool = True, **overrides: Any) -> None:
        self._directory = directory
        self._runs: dict[int | None, TrainedRun] = {}
        self.config = replace(directory.read_config(), **overrides)
        metadata = directory.read_metadata()
        if metadata.parent:
            raise UserError(
                f"{directory.logdir} was adapted to a recording, and has no held-out split to score"
            )
        labels = (
            (directory.read_labeled_windows(), metadata.dataset_info.class_names)
            if self.config.labels
            else None
        )
        self.data = load_run_data(self.config, test, labels)
        if self.data.hash != metadata.data_hash:
            raise UserError(
                f"the records in {self.config.datadir} are not those that {directory.logdir} was trained on"
            )
        if self.config.test and not test:
            raise UserError(
                f"{directory.logdir} was trained with --test, on the valid split too; score it with --test"
            )
        self.versions = {"training": metadata.versions, "scoring": get_library_versions()}

    def load_run(self, selection: str) -> TrainedRun:
        """Return the model of `selection`. Selections of the same checkpoint share one."""
        number = get_selected_checkpoint(self._directory, selection)
        if number not in self._runs:
            self._runs[number] = load_run(self._directory, selection, self.config.eval_batch)
        return self._runs[number]

    def evaluate_selection(self, selection: str, domains: DomainWindows, stage: str) -> Evaluation:
        """Score the model of `selection` on `domains`, under tags that end in `stage`."""
        class_names, max_count = self.data.dataset_info.class_names, self.config.eval_max_examples
        return evaluate_model(
            self.load_run(selection).model, domains, class_names, stage, max_count, self.data.class_indices
        )


def evaluate_run(
    directory: RunDirectory, selection: str, test: bool = True, **overrides: Any
) -> dict[str, Any]:
    """Return a run's entry in a result file: CoDATS's keys, and the provenance of its scores.

    The parameters are those of `RunEvaluator`, and the `selection` of the checkpoint.
    """
    evaluator = RunEvaluator(directory, test, **overrides)
    run, data, side = evaluator.load_run(selection), evaluator.data, SIDE_BY_SELECTION.get(selection)
    training = evaluator.evaluate_selection(selection, data.training, "training")
    validation = evaluator.evaluate_selection(selection, data.held_out, "validation")
    return {
        "logdir": str(directory.logdir),
        "modeldir": str(directory.modeldir),
        "config": run.config.to_dict(),
        "results": training.scores | validation.scores,
        "max_accuracy_step": run.checkpoint_number,
        "max_accuracy": side and directory.read_best_accuracy(side),
        "selection": selection,
        "selection_split": side and ("test" if run.config.test else "valid"),
        "split": data.held_out_split,
        "eval_max_examples": evaluator.config.eval_max_examples,
        "uses_target_labels": uses_target_labels(selection)
        or run.config.trains_on_target_labels
        or data.depends_on_target_labels,
        "labeled_window_count": run.metadata.labeled_window_count,
        "trust": run.fitted.trust and run.fitted.trust.to_dict(),
        "seed": run.config.seed,
        "finished": directory.is_finished,
        "data_hash": data.hash,
        "versions": evaluator.versions,
    }
