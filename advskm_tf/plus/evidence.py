"""What an adaptation shows of its own quality, without labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from advskm_tf.plus import discriminants
from advskm_tf.plus.self_training import (
    FULL_SUPPORT_COUNT,
    Adaptation,
    AdaptationProblem,
    compute_similarities,
)
from advskm_tf.utils.arrays import compute_squared_distances


@dataclass(frozen=True)
class Evidence:
    """Measurements on the target's windows, grouped by their predicted classes.

    Attributes
    ----------
    predictions : ndarray of shape (window,)
        The class of each window that was used.
    source_skill : float
        The cross-validated balanced accuracy on the sources, from 0 at chance to 1.
    is_labeled : ndarray of shape (class,)
        Whether the user labelled a target window of the class.
    stability : ndarray of shape (class,)
        How often adaptation with other weights of the views gives a window the same class. NaN if unknown.
    similarity : float
        The cosine between the arrangement of the target's classes and that of the sources'.
    view_agreement : ndarray of shape (class,)
        How often a single view, trained on the sources and only shifted, predicts the class. NaN if unknown.
    separation : ndarray of shape (class, class)
        The distance between two classes, as a fraction of that in the sources. NaN if unknown.
    level_excess : ndarray of shape (channel + 1,)
        How far the median window lies outside the sources' range: each channel's mean in source standard
        deviations, and last the amplitude as a log ratio.
    """

    predictions: np.ndarray
    source_skill: float
    is_labeled: np.ndarray
    stability: np.ndarray
    similarity: float
    view_agreement: np.ndarray
    separation: np.ndarray
    level_excess: np.ndarray


def collect_evidence(
    problem: AdaptationProblem,
    adaptation: Adaptation,
    repeats: Sequence[Adaptation],
    has_output: np.ndarray,
    user_labels: np.ndarray,
    levels: np.ndarray,
    level_range: np.ndarray,
) -> Evidence:
    """Measure `adaptation`. `has_output` marks the problem's classes among all."""
    source, points = problem.source, problem.points
    labels = problem.predict_classes(adaptation.discriminants)
    one_hot = np.eye(len(problem.source_prior), dtype=np.float32)[labels]
    is_known = one_hot.any(0) & (problem.source_prior > 0)
    target_means = discriminants.compute_class_means(points, one_hot)
    support = np.minimum(one_hot.sum(0) / FULL_SUPPORT_COUNT, 1) * is_known
    shifted = source.shift_means(support @ (target_means - source.means) / (support.sum() + 1e-9))
    view_logits = discriminants.compute_view_logits(points, shifted.discriminants)
    votes = np.where(problem.source_prior > 0, view_logits, -np.inf).argmax(2)
    agreement = discriminants.compute_class_means((source.view_weights @ (votes == labels))[:, None], one_hot)
    target_distances, source_distances = (
        np.tensordot(
            source.view_weights / np.trace(source.covariance, 0, 1, 2).clip(1e-9),
            list(map(compute_squared_distances, means)),
            1,
        )
        for means in (target_means, source.means)
    )
    known = np.flatnonzero(has_output)[is_known]
    view_agreement, separation = np.full(len(has_output), np.nan), np.full((len(has_output),) * 2, np.nan)
    view_agreement[known] = agreement[is_known, 0]
    ratios = np.sqrt(target_distances / (source_distances + 1e-9))
    separation[np.ix_(known, known)] = ratios[np.ix_(is_known, is_known)]
    np.fill_diagonal(separation, np.nan)
    is_same = np.mean([problem.predict_classes(repeat.discriminants) == labels for repeat in repeats], 0)
    stability = np.full(len(has_output), np.nan)
    stability[has_output] = np.where(one_hot.any(0), is_same @ one_hot / one_hot.sum(0).clip(1), np.nan)
    median = np.median(levels, 0)
    nearest = np.clip(median, *level_range)
    return Evidence(
        np.flatnonzero(has_output)[labels],
        problem.source_skill,
        np.isin(np.arange(len(has_output)), user_labels),
        stability,
        float(source.view_weights @ compute_similarities(target_means, source.means, support)),
        view_agreement,
        separation,
        np.append((median - nearest)[:-1], np.log((median[-1] + 1e-9) / (nearest[-1] + 1e-9))),
    )
