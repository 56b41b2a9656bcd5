"""Scores under CoDATS's tags, which end in /<source|target>/<training|validation>."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from advskm_tf.classifier import Classifier, MemberOutputs, average_probabilities
from advskm_tf.data.run_data import map_labels
from advskm_tf.data.types import (
    TARGET_DOMAIN_LABEL,
    UNLABELED,
    DomainWindows,
    Windows,
    get_source_domain_labels,
)
from advskm_tf.utils.arrays import compute_log_softmax, compute_softmax

Scores = dict[str, float]

_THRESHOLD_COUNT = 200


@dataclass(frozen=True)
class Evaluation:
    """The scores by tag, and a [true class, predicted class] confusion matrix for each labelled side."""

    scores: Scores = field(default_factory=dict)
    confusion_matrices: dict[str, np.ndarray] = field(default_factory=dict)


def evaluate_model(
    model: Classifier,
    domains: DomainWindows,
    class_names: Sequence[str],
    stage: str,
    max_count: int = 0,
    class_indices: np.ndarray | None = None,
) -> Evaluation:
    """Score a model on the pooled sources and on the target.

    Parameters
    ----------
    model : Classifier
    domains : DomainWindows
        A side without labels gets only the scores that need none.
    class_names : sequence of str
    stage : {"training", "validation"}
        The last part of each tag.
    max_count : int
        Only this many windows of each domain are scored, or all if it is 0.
    class_indices : ndarray of shape (output,), optional
        The class of each model output, if it lacks some. Windows of the other classes count as errors,
        and are excluded from the cross-entropy.

    Returns
    -------
    Evaluation
    """
    evaluation = Evaluation()
    class_indices = np.arange(len(class_names)) if class_indices is None else class_indices
    for side, parts in domains.map_domains(lambda windows: windows[: max_count or None]).sides.items():
        windows = Windows.concatenate(parts)
        members = model.compute_outputs(windows.x, exclude=["features"])
        if side == "target":
            domain_labels = np.full(len(windows), TARGET_DOMAIN_LABEL)
        else:
            domain_labels = get_source_domain_labels(list(map(len, parts)))
        output_labels = map_labels(windows.y, class_indices)
        member_losses = [_compute_losses(outputs, output_labels, domain_labels, side) for outputs in members]
        scores = {
            f"loss/{name}": fmean(losses[name] for losses in member_losses) for name in member_losses[0]
        }
        if "domain_logits" in members[0]:
            predicted_domains = average_probabilities(members, "domain_logits").argmax(1)
            scores["accuracy_domain"] = np.mean(predicted_domains == domain_labels)
        if (is_labeled := windows.y != UNLABELED).any():
            labels = windows.y[is_labeled]
            probabilities = np.zeros((len(labels), len(class_names)), np.float32)
            probabilities[:, class_indices] = average_probabilities(members)[is_labeled]
            scores |= compute_classification_scores(labels, probabilities, class_names)
            evaluation.confusion_matrices[side] = compute_confusion_matrix(labels, probabilities)
        evaluation.scores.update({f"{name}/{side}/{stage}": float(value) for name, value in scores.items()})
    return evaluation


def compute_classification_scores(
    labels: np.ndarray, probabilities: np.ndarray, class_names: Sequence[str]
) -> Scores:
    """Return CoDATS's classification metrics of `probabilities` [window, class], by the start of the tag."""
    confusion = compute_confusion_matrix(labels, probabilities)
    true_positives, supports, predicted_counts = np.diag(confusion), confusion.sum(1), confusion.sum(0)
    f1 = 2 * true_positives / np.maximum(supports + predicted_counts, 1)
    scores = {
        "accuracy_task": true_positives.sum() / len(labels),
        "f1score_micro_task": true_positives.sum() / len(labels),
        "f1score_macro_task": f1.mean(),
        "f1score_weighted_task": f1 @ supports / len(labels),
    }
    scores |= _compute_threshold_scores(labels, probabilities)
    for name, tp, support, predicted in zip(
        class_names, true_positives, supports, predicted_counts, strict=True
    ):
        scores[f"accuracy_task_class_{name}"] = tp / max(support, 1)
        tn = len(labels) - support - predicted + tp
        counts = {"TP": tp, "FP": predicted - tp, "FN": support - tp, "TN": tn}
        scores |= {f"rates_task_class_{name}/{kind}": count for kind, count in counts.items()}
    return scores


def _compute_threshold_scores(labels: np.ndarray, probabilities: np.ndarray) -> Scores:
    """Return Keras's AUC, Precision and Recall at their defaults, over all (window, class) cells."""
    is_positive = labels[:, None] == np.arange(probabilities.shape[1])
    thresholds = np.append(np.arange(_THRESHOLD_COUNT) / (_THRESHOLD_COUNT - 1), 0.5).astype(np.float32)
    thresholds[[0, -2]] = -np.inf, np.inf
    true_positives, false_positives = (
        mask.sum() - np.searchsorted(np.sort(probabilities[mask]), thresholds, "right")
        for mask in (is_positive, ~is_positive)
    )
    return {
        "auc_task": np.trapezoid(true_positives[-2::-1], false_positives[-2::-1])
        / max(true_positives[0] * false_positives[0], 1),
        "precision_task": true_positives[-1] / max(true_positives[-1] + false_positives[-1], 1),
        "recall_task": true_positives[-1] / len(labels),
    }


def compute_confusion_matrix(labels: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Return the counts by [true class, most probable class]."""
    class_count = probabilities.shape[1]
    cells = labels * class_count + probabilities.argmax(1)
    return np.bincount(cells, minlength=class_count**2).reshape(class_count, class_count)


def _compute_losses(
    outputs: MemberOutputs, labels: np.ndarray, domain_labels: np.ndarray, side: str
) -> Scores:
    """Return the loss terms that can be measured on one side alone."""
    losses = {
        name.removesuffix("_loss"): rows.mean() for name, rows in outputs.items() if name.endswith("_loss")
    }
    if "domain_logits" in outputs:
        losses["domain"] = _compute_cross_entropy(domain_labels, outputs["domain_logits"])
    if "class_prior" in outputs:
        distributions = np.clip(
            [outputs["class_prior"][0], compute_softmax(outputs["logits"]).mean(0)], 1e-7, 1
        )
        losses["weak"] = (
            distributions[0] @ np.log(distributions[0] / distributions[1]) if side == "target" else 0.0
        )
    if (is_labeled := labels != UNLABELED).any():
        losses["task"] = _compute_cross_entropy(labels[is_labeled], outputs["logits"][is_labeled])
        losses["total"] = sum(losses.values())
    return losses


def _compute_cross_entropy(labels: np.ndarray, logits: np.ndarray) -> float:
    return -compute_log_softmax(logits)[np.arange(len(labels)), labels].mean()
