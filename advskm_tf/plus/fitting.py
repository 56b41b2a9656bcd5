"""From the sources' statistics and a target's windows to a model."""

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from advskm_tf.classifier import MemberOutputs
from advskm_tf.data.types import Windows
from advskm_tf.plus import discriminants, self_training
from advskm_tf.plus.ablation import ALL_COMPONENTS, AblationConfig
from advskm_tf.plus.array_ops import NUMPY_OPS
from advskm_tf.plus.calibration import DomainCalibration
from advskm_tf.plus.discriminants import compute_covariance
from advskm_tf.plus.evidence import Evidence, collect_evidence
from advskm_tf.plus.extraction import extract_views, get_sample_size
from advskm_tf.plus.model import PlusModel, compute_z_scores
from advskm_tf.plus.neighbors import NeighborGraph
from advskm_tf.plus.self_training import Adaptation, AdaptationProblem, ClassModel
from advskm_tf.plus.source_statistics import (
    SourceStatistics,
    ViewStatistics,
    require_finite_views,
    sample_calibration_windows,
)
from advskm_tf.plus.views import LEVELS
from advskm_tf.utils.arrays import sample_indices

MAX_TARGET_WINDOW_COUNT = 8192

_MAX_TARGET_VALUE_COUNT = 2**24
# The logit of a class without any labelled window. The others' sum to 0.
_ABSENT_CLASS_LOGIT = -30
# Minimises the cross-entropy over the tuning pairs.
_OUTPUT_LOGIT_SCALE = 1.5


class AdaptedModel(NamedTuple):
    """A model, the evidence of its quality, and its outputs for `sample_target_windows`."""

    model: PlusModel
    evidence: Evidence
    outputs: MemberOutputs


@dataclass(frozen=True)
class _Subspace:
    """A view's `center` and `projection`, and in those coordinates the sources' classes and the target."""

    center: np.ndarray
    projection: np.ndarray
    class_means: np.ndarray
    covariance: np.ndarray
    points: np.ndarray


def build_unadapted_model(source: SourceStatistics) -> PlusModel:
    """Return the classifier of the sources alone."""
    subspaces = [_fit_subspace(view, None) for view in source.views.values()]
    classes = _stack_source_classes(source, subspaces)
    adaptation = Adaptation(classes.discriminants, classes)
    return _assemble_model(source, source.domain, subspaces, adaptation, source.class_prior > 0)


def sample_target_windows(target: np.ndarray) -> np.ndarray:
    """Return the unlabelled windows that `adapt_model` uses."""
    size = get_sample_size(target.shape[1:], MAX_TARGET_WINDOW_COUNT, _MAX_TARGET_VALUE_COUNT)
    return target if len(target) <= size else target[sample_indices(len(target), size)]


def adapt_model(
    source: SourceStatistics,
    target: np.ndarray,
    labeled_target: Windows | None = None,
    class_count: int = 0,
    ablation: AblationConfig = ALL_COMPONENTS,
) -> AdaptedModel:
    """Return a model of the target, and label-free evidence of its quality.

    Parameters
    ----------
    source : SourceStatistics
    target : ndarray of shape (window, time, channel)
        Unlabelled windows, of which up to `MAX_TARGET_WINDOW_COUNT` are used.
    labeled_target : Windows, optional
        Further windows. A label beyond the sources' classes adds a class.
    class_count : int
        The number of outputs, if it exceeds the sources' and the labels' classes.
    ablation : AblationConfig

    Returns
    -------
    AdaptedModel
    """
    windows = sample_target_windows(target)
    labels = labeled_target.y if labeled_target else np.empty(0, int)
    if labeled_target:
        windows = np.concatenate([labeled_target.x, windows])
    domain = source.domain
    if ablation.domain_calibration:
        domain = DomainCalibration.fit(sample_calibration_windows(windows), source.calibration, source.domain)
    features = extract_views(windows, source.calibration, domain)
    require_finite_views(features, "target")
    subspaces = [_fit_subspace(view, features[name]) for name, view in source.views.items()]
    classes, points = _stack_source_classes(source, subspaces), np.stack([s.points for s in subspaces])
    graph = NeighborGraph(points, classes.view_weights, features[LEVELS], len(labels))
    class_count = max(class_count, labels.max(initial=0) + 1, len(source.class_prior))
    prior = np.pad(source.class_prior, (0, class_count - len(source.class_prior)))
    skill = max(view.skill for view in source.views.values())
    has_output = prior > 0
    has_output[labels] = True
    problem = AdaptationProblem(classes, prior[prior > 0], skill, points, graph, ablation)
    solve_problem = partial(_solve_problem, prior=prior[has_output], labels=np.cumsum(has_output)[labels] - 1)
    # The repeats, with other weights of the views, show which classes depend on that choice.
    order, weights = np.argsort(-classes.view_weights), classes.view_weights
    other_weights = [weights * np.where(np.arange(len(weights)) == view, 1e-3, 1) for view in order[:2]]
    repeats = [
        solve_problem(replace(problem, source=replace(classes, view_weights=w / w.sum())))[1]
        for w in (*other_weights, weights**0.3)
    ]
    problem, adaptation = solve_problem(problem)
    evidence = collect_evidence(
        problem, adaptation, repeats, has_output, labels, features[LEVELS], source.level_range
    )
    model = _assemble_model(source, domain, subspaces, adaptation, has_output)
    outputs = model.classify_views(NUMPY_OPS, {name: rows[len(labels) :] for name, rows in features.items()})
    return AdaptedModel(model, evidence, outputs)


def _solve_problem(
    problem: AdaptationProblem, prior: np.ndarray, labels: np.ndarray
) -> tuple[AdaptationProblem, Adaptation]:
    """Return the problem with all classes of `prior`, where an added class has 0, and its solution."""
    adaptation = self_training.adapt_without_labels(problem)
    if not len(labels):
        return problem, adaptation
    means = np.zeros((len(problem.points), len(prior), problem.points.shape[2]), np.float32)
    means[:, prior > 0] = problem.source.means
    problem = replace(problem, source=replace(problem.source, means=means), source_prior=prior)
    return problem, self_training.adapt_with_labels(problem, labels, adaptation)


def _fit_subspace(view: ViewStatistics, features: np.ndarray | None) -> _Subspace:
    """Select the directions in which the sources or the target's `features` vary most."""
    center, scores = view.mean, np.empty((0, len(view.mean)), np.float32)
    covariance = view.within_covariance + compute_covariance(view.class_means)
    if features is not None:
        # No class prior explains a shift beyond all class means. It is removed before z-scores are clipped.
        class_scores = view.class_means / view.feature_weights
        shift = (np.median(features, 0)[view.feature_indices] - view.mean) / view.std
        center = center + view.std * (
            shift - np.clip(shift, class_scores.min(0) - 0.5, class_scores.max(0) + 0.5)
        )
        scores = compute_z_scores(NUMPY_OPS, features, view, center)
        covariance += compute_covariance((scores - scores.mean(0)) * view.feature_weights)
    axes = discriminants.compute_principal_axes(covariance)
    projection = view.feature_weights[:, None] * axes
    within_covariance = axes.T @ view.within_covariance @ axes
    return _Subspace(center, projection, view.class_means @ axes, within_covariance, scores @ projection)


def _stack_source_classes(source: SourceStatistics, subspaces: list[_Subspace]) -> ClassModel:
    return ClassModel(
        np.stack([subspace.class_means for subspace in subspaces]),
        np.stack([subspace.covariance for subspace in subspaces]),
        self_training.compute_view_weights({name: view.skill for name, view in source.views.items()}),
    )


def _assemble_model(
    source: SourceStatistics,
    domain: DomainCalibration,
    subspaces: list[_Subspace],
    adaptation: Adaptation,
    has_output: np.ndarray,
) -> PlusModel:
    """Whiten and weight each view, so that distances between the model's features are meaningful."""
    classes = adaptation.classes
    factors = np.linalg.cholesky(discriminants.shrink_covariance(classes.covariance).astype(np.float64))
    factors /= np.sqrt(classes.view_weights / classes.view_weights.sum() + 1e-3)[:, None, None]
    factors = factors.swapaxes(1, 2)
    scaled = _OUTPUT_LOGIT_SCALE * adaptation.discriminants
    weights = np.zeros((factors[..., 0].size, len(has_output)), np.float32)
    weights[:, has_output] = np.concatenate(factors @ scaled[:, :-1])
    bias = np.full(len(has_output), _ABSENT_CLASS_LOGIT, np.float32)
    bias[has_output] = scaled[:, -1].sum(0)
    centers, projections = {}, {}
    for name, subspace, whitening in zip(source.views, subspaces, np.linalg.inv(factors), strict=True):
        centers[name], projections[name] = (
            subspace.center,
            (subspace.projection @ whitening).astype(np.float32),
        )
    return PlusModel(source, domain, centers, projections, weights, bias)
