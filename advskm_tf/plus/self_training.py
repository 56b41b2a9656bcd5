"""Adaptation of the sources' class distributions to a target, without labels and with a few."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from advskm_tf.plus.ablation import AblationConfig
from advskm_tf.plus.discriminants import (
    compute_class_means,
    compute_covariance,
    compute_logits,
    fit_discriminants,
)
from advskm_tf.plus.neighbors import NeighborGraph
from advskm_tf.plus.pseudo_labels import balance_classes, select_confident_labels
from advskm_tf.utils.arrays import compute_log_softmax, compute_proportions, compute_total_variation

_ROUND_COUNT = 6
# Multiplies the logits before they become pseudo-labels.
_LOGIT_SCALE = 3.0
_VIEW_WEIGHT_EXPONENT = 3
# These views add nothing where another separates the classes, but no other sees modulation or timing.
_VIEW_PRIORS = {"envelope": 0.15, "waveform": 0.15}
# A class mean moves halfway to the target's at this number of pseudo-labels, and a covariance at the next.
_MEAN_PRIOR_COUNT, _COVARIANCE_PRIOR_COUNT = 5, 20
# At this number of pseudo-labels, a class counts fully in the estimate of the shift.
FULL_SUPPORT_COUNT = 10
# As the distance between the predicted class prior and the sources' crosses the first range, centring and
# balancing are withdrawn. Across the second, so is all adaptation.
_CENTERING_RANGE, _ADAPTATION_RANGE = (0.17, 0.38), (0.28, 0.45)
# As the adapted model's own distance crosses this range, half of the adaptation is withdrawn.
_RESULT_RANGE = (0.2, 0.35)
_EDGE_WEIGHT, _LABELED_EDGE_WEIGHT = 1.2, 10.0
_LABELED_WINDOW_WEIGHT = 5


@dataclass(frozen=True)
class ClassModel:
    """Gaussian classes with a shared covariance, in each view.

    Attributes
    ----------
    means : ndarray of shape (view, class, feature)
    covariance : ndarray of shape (view, feature, feature)
    view_weights : ndarray of shape (view,)
    """

    means: np.ndarray
    covariance: np.ndarray
    view_weights: np.ndarray

    @cached_property
    def discriminants(self) -> np.ndarray:
        """The weighted linear classifiers, [view, feature + 1, class]."""
        return _weight_views(self._view_discriminants, self.view_weights)

    def get_shifted_discriminants(self, shift: np.ndarray, view_weights: np.ndarray) -> np.ndarray:
        """Return the `discriminants` after `shift_means`, with other weights. Only the bias changes."""
        shifted = self._view_discriminants.copy()
        shifted[:, -1:] -= shift[:, None] @ shifted[:, :-1]
        return _weight_views(shifted, view_weights)

    @cached_property
    def _view_discriminants(self) -> np.ndarray:
        return fit_discriminants(self.means, self.covariance)

    def shift_means(self, shift: np.ndarray) -> Self:
        """Add `shift` [view, feature] to every class."""
        return replace(self, means=self.means + shift[:, None].astype(np.float32))


@dataclass(frozen=True)
class AdaptationProblem:
    """The sources' classes and the target's windows, in the same coordinates.

    Attributes
    ----------
    source : ClassModel
    source_prior : ndarray of shape (class,)
        0 for a class that only the target's labels have.
    source_skill : float
        The best view's `ViewStatistics.skill`.
    points : ndarray of shape (view, window, feature)
    """

    source: ClassModel
    source_prior: np.ndarray
    source_skill: float
    points: np.ndarray
    graph: NeighborGraph
    ablation: AblationConfig

    @cached_property
    def mean_shift(self) -> np.ndarray:
        """The shift [view, feature] that would explain the target's mean under the sources' class prior."""
        return self.points.mean(1) - self.source_prior @ self.source.means

    @cached_property
    def prior_distance(self) -> float:
        """How far the class prior that is predicted after centring lies from the sources', from 0 to 1."""
        return self.compute_prior_distance(self.source.shift_means(self.mean_shift).discriminants)

    def predict_classes(self, discriminants: np.ndarray) -> np.ndarray:
        """Return the class of each of the target's windows."""
        return compute_logits(self.points, discriminants).argmax(1)

    def compute_prior_distance(self, discriminants: np.ndarray) -> float:
        """Return the total variation distance between the predicted class prior and the sources'."""
        proportions = compute_proportions(self.predict_classes(discriminants), len(self.source_prior))
        return compute_total_variation(proportions, self.source_prior)

    @property
    def anchor_weight(self) -> float:
        """The weight of the sources' classifier. Self-training drifts where classes are not clusters."""
        return self.ablation.source_anchoring * min(2 * (1 - self.source_skill), 0.9)


@dataclass(frozen=True)
class Adaptation:
    """The adapted `discriminants`, and the `classes` that were last estimated for the target."""

    discriminants: np.ndarray
    classes: ClassModel


def compute_view_weights(skills: Mapping[str, float]) -> np.ndarray:
    """Return weights that sum to 1, from each view's `ViewStatistics.skill` by name."""
    weights = np.array(
        [_VIEW_PRIORS.get(name, 1) * skill**_VIEW_WEIGHT_EXPONENT for name, skill in skills.items()]
    )
    return weights / weights.sum()


def adapt_without_labels(problem: AdaptationProblem) -> Adaptation:
    """Centre the target, and self-train, as far as its class prior appears to be the sources'."""
    ablation, source, points = problem.ablation, problem.source, problem.points
    distance = problem.prior_distance * ablation.class_prior_check
    centering, strength = (
        float(np.interp(distance, r, (1, 0))) for r in (_CENTERING_RANGE, _ADAPTATION_RANGE)
    )
    classes = source.shift_means(centering * ablation.centering * problem.mean_shift)
    weights = classes.discriminants
    if not strength or not ablation.self_training:
        return Adaptation(weights, classes)
    smoother = problem.graph.build_smoother(_EDGE_WEIGHT * ablation.label_propagation)
    # Flatter than the sources' prior, since the target's rare classes may be others.
    expected_prior = problem.source_prior**0.7 / np.sum(problem.source_prior**0.7)
    exponent = ablation.class_balancing * (0.5 + 0.3 * centering)
    for progress in np.linspace(0, 1, _ROUND_COUNT + 1)[1:].tolist():
        scores = _LOGIT_SCALE * smoother.smooth_scores(compute_log_softmax(compute_logits(points, weights)))
        log_probs = balance_classes(scores, expected_prior, exponent)
        labels = select_confident_labels(log_probs, 0.3 + 0.9 * progress)
        classes, shift = _estimate_classes(problem, labels, 0.3**progress)
        anchor = source.get_shifted_discriminants(shift, classes.view_weights)
        weights = _interpolate(classes.discriminants, anchor, problem.anchor_weight)
    if ablation.class_prior_check:
        strength *= float(np.interp(problem.compute_prior_distance(weights), _RESULT_RANGE, (1, 0.5)))
    strength *= 1 - 0.3 * problem.anchor_weight
    return Adaptation(_interpolate(source.discriminants, weights, strength), classes)


def adapt_with_labels(problem: AdaptationProblem, labels: np.ndarray, unlabeled: Adaptation) -> Adaptation:
    """Self-train with the `labels` of the first windows held fixed.

    `unlabeled` is the result of `adapt_without_labels`, which has only the sources' classes.
    """
    points, is_source_class = problem.points, problem.source_prior > 0
    one_hot = np.eye(len(is_source_class), dtype=np.float32)[labels]
    counts = one_hot.sum(0)
    fractions = np.where(is_source_class, counts / (counts + 0.85), 1)[:, None]
    labeled_means = compute_class_means(points[:, : len(labels)], one_hot)
    means = _interpolate(problem.source.shift_means(problem.mean_shift).means, labeled_means, fractions)
    weights = ClassModel(means, unlabeled.classes.covariance, problem.source.view_weights).discriminants
    anchor, known = weights.copy(), weights[..., is_source_class]
    anchor[..., is_source_class] = (known + known.mean(2, keepdims=True) + unlabeled.discriminants) / 2
    anchor_weight = 0.7 * problem.anchor_weight * min(3 / (1 + counts.mean()), 1)
    smoother = problem.graph.build_smoother(_LABELED_EDGE_WEIGHT, use_labels=True)
    expected_prior = (problem.source_prior + counts / counts.sum()) / 2
    for progress in np.linspace(0, 1, _ROUND_COUNT + 1)[1:].tolist():
        scores = np.maximum(compute_log_softmax(compute_logits(points, weights)), -6)
        scores[: len(labels)] = 4 * (one_hot - 1)
        log_probs = balance_classes(_LOGIT_SCALE * smoother.smooth_scores(scores), expected_prior, 0.5)
        pseudo_labels = select_confident_labels(log_probs, 0.5 + 0.7 * progress)
        pseudo_labels[: len(labels)] = _LABELED_WINDOW_WEIGHT * one_hot
        classes, _ = _estimate_classes(problem, pseudo_labels, 0.15)
        weights = _interpolate(classes.discriminants, anchor, anchor_weight)
    return Adaptation(weights, classes)


def compute_similarities(first: np.ndarray, second: np.ndarray, support: np.ndarray) -> np.ndarray:
    """Return each view's cosine between two sets of class means, centred, and weighted by `support`."""
    first, second = (
        (x - (support @ x)[:, None] / (support.sum() + 1e-9)) * support[:, None] for x in (first, second)
    )
    norms = np.linalg.norm(first, axis=(1, 2)) * np.linalg.norm(second, axis=(1, 2))
    return (first * second).sum((1, 2)) / (norms + 1e-9)


def _estimate_classes(
    problem: AdaptationProblem, weights: np.ndarray, source_fraction: float
) -> tuple[ClassModel, np.ndarray]:
    """Return the classes that `weights` [window, class] imply, and their common shift from the sources'."""
    source, counts, is_source_class = problem.source, weights.sum(0), problem.source_prior > 0
    target_means = compute_class_means(problem.points, weights)
    # Each class counts once, so that the shift does not depend on the target's class prior.
    support = np.minimum(counts / FULL_SUPPORT_COUNT, 1) * is_source_class
    shift = support @ (target_means - source.means) / (support.sum() + 1)
    fractions = np.where(is_source_class, counts / (counts + _MEAN_PRIOR_COUNT) * (1 - source_fraction), 1)
    means = _interpolate(source.shift_means(shift).means, target_means, fractions[:, None])
    is_kept = weights.any(1)
    residuals = problem.points[:, is_kept] - target_means[:, weights[is_kept].argmax(1)]
    fraction = is_kept.sum() / (is_kept.sum() + _COVARIANCE_PRIOR_COUNT) / 2
    covariance = _interpolate(source.covariance, compute_covariance(residuals), fraction)
    view_weights = source.view_weights
    if problem.ablation.view_reweighting:
        similarities = np.maximum(compute_similarities(target_means, source.means, support), 0.05)
        view_weights = view_weights * similarities**_VIEW_WEIGHT_EXPONENT
    return ClassModel(means, covariance, view_weights), shift


def _weight_views(discriminants: np.ndarray, view_weights: np.ndarray) -> np.ndarray:
    return ((view_weights / view_weights.sum())[:, None, None] * discriminants).astype(np.float32)


def _interpolate(start: np.ndarray, end: np.ndarray, fraction: float | np.ndarray) -> np.ndarray:
    return (start + fraction * (end - start)).astype(np.float32)
