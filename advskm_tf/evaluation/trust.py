"""A diagnosis of an adapted model that needs no target labels. docs/trust.md has its measured error rates."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np

from advskm_tf.plus.evidence import Evidence
from advskm_tf.utils.arrays import compute_proportions, compute_total_variation

Level = Literal["high", "medium", "low"]
# The index in `_LEVELS` of the highest level that a measurement allows, and a sentence about it.
Finding = tuple[int, str]
_LEVELS: tuple[Level, ...] = ("high", "medium", "low")

# For each measurement, the values below which the level is at most medium, and low.
_SOURCE_SKILL_LIMITS = (0.92, 0.7)
_CLASS_VIEW_AGREEMENT_LIMITS, _MEAN_VIEW_AGREEMENT_LIMITS = (0.35, 0.15), (0.68, 0.55)
_SIMILARITY_LIMITS = (0.65, 0.45)
_STABILITY_LIMITS = (0.88, 0.6)
# The lowest ratio of a class's predicted proportion to the sources', and 1 - the total variation distance.
_PROPORTION_RATIO_LIMITS, _PRIOR_SIMILARITY_LIMITS = (0.35, 0.0), (0.75, 0.55)
_REFERENCE_AGREEMENT_LIMITS = (0.8, 0.5)
_WINDOW_COUNT_LIMITS = (30, 0)
# Two classes have merged below this `Evidence.separation`.
_MIN_SEPARATION = 0.5
# In the sources' standard deviations for a channel's mean, and as a log ratio for the amplitude.
_MAX_MEAN_EXCESS, _MAX_AMPLITUDE_EXCESS = 2.0, 1.0
_MAX_LISTED_NAMES = 8
_LABEL_ADVICE = "Only labels can settle this: `advskm suggest` or `suggest_windows` selects a few."


@dataclass(frozen=True)
class TrustReport:
    """What the target's unlabelled windows show of a model.

    Attributes
    ----------
    level : {"high", "medium", "low"}
    findings : list of str
        A sentence for each reason that the level is not high.
    predicted_proportions, source_proportions : dict of str to float
        By class. The second is empty if it is unknown.
    missing_classes : list of str
        The classes that are never predicted.
    merged_classes : list of list of str
        Pairs of classes that lie much closer together than in the sources.
    view_agreement : dict of str to float
        By class, how often independent views of a window agree with the prediction.
    stability : dict of str to float
        By class, how often adaptation with other weights of the views agrees with the prediction.
    range_excess : dict of str to float
        For each channel whose mean lies outside the sources' range, by how many of their standard deviations.
    amplitude_ratio : float
        The factor by which the amplitude lies outside the sources' range, which is 1 inside it.
    """

    level: Level
    findings: list[str]
    predicted_proportions: dict[str, float]
    source_proportions: dict[str, float]
    missing_classes: list[str]
    merged_classes: list[list[str]] = field(default_factory=list)
    view_agreement: dict[str, float] = field(default_factory=dict)
    stability: dict[str, float] = field(default_factory=dict)
    range_excess: dict[str, float] = field(default_factory=dict)
    amplitude_ratio: float = 1.0

    def __str__(self) -> str:
        lines = self.findings or ["Every class is predicted, distinct and stable."]
        advice = [_LABEL_ADVICE] * (self.level != "high")
        return "\n  ".join([f"Trust: {self.level}.", *lines, *advice])

    def to_dict(self) -> dict[str, Any]:
        """Return the stored form."""
        return {
            "level": self.level,
            "findings": self.findings,
            "predicted_proportions": self.predicted_proportions,
            "source_proportions": self.source_proportions,
            "missing_classes": self.missing_classes,
            "merged_classes": self.merged_classes,
            "view_agreement": self.view_agreement,
            "stability": self.stability,
            "range_excess": self.range_excess,
            "amplitude_ratio": self.amplitude_ratio,
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Self:
        """Return the object that `to_dict` serialised."""
        return cls(**{key: content[key] for key in cls("low", [], {}, {}, []).to_dict()})


def diagnose_predictions(
    predictions: np.ndarray,
    class_names: Sequence[str],
    channel_names: Sequence[str],
    source_prior: np.ndarray | None,
    evidence: Evidence | None,
    reference_predictions: np.ndarray | None = None,
) -> TrustReport:
    """Diagnose a model from its predictions on the target's windows.

    Parameters
    ----------
    predictions : ndarray of shape (window,)
    class_names, channel_names : sequence of str
    source_prior : ndarray of shape (source class,), optional
    evidence : Evidence, optional
        Of advskm_plus on the same task. Without it, the level is at most medium.
    reference_predictions : ndarray of shape (window,), optional
        Of that advskm_plus model, if `predictions` are another model's.

    Returns
    -------
    TrustReport
    """
    proportions = compute_proportions(predictions, len(class_names))
    prior = (
        proportions
        if source_prior is None
        else np.pad(source_prior, (0, len(class_names) - len(source_prior)))
    )
    is_missing = (proportions == 0) & ((prior > 0) | (source_prior is None))
    missing_names = [name for name, missing in zip(class_names, is_missing, strict=True) if missing]
    findings = list(_check_collapse(predictions, missing_names, class_names))
    details: dict[str, Any] = {}
    if evidence is None:
        findings.append((1, "Without the sources, no independent view can confirm the predictions."))
    else:
        details = _summarize_evidence(evidence, class_names, channel_names)
        findings += _check_evidence(evidence, details)
    # Where every predicted class has a label, it is no evidence that the target differs from the sources.
    if evidence is None or not evidence.is_labeled[proportions > 0].all():
        findings.append(_check_proportions(proportions, prior, class_names))
        findings += () if evidence is None else _compare_with_sources(evidence, details)
    if reference_predictions is not None:
        agreement = {
            name: float(np.mean(predictions[mask] == label))
            for label, name in enumerate(class_names)
            if (mask := reference_predictions == label).any()
        }
        findings += _check_agreement(
            agreement, _REFERENCE_AGREEMENT_LIMITS, "The model and advskm_plus agree"
        )
    findings = sorted((finding for finding in findings if finding[0]), key=lambda finding: -finding[0])
    return TrustReport(
        _LEVELS[findings[0][0] if findings else 0],
        [text for _, text in findings],
        _name_values(class_names, proportions),
        {} if source_prior is None else _name_values(class_names, prior),
        missing_names,
        **details,
    )


def _get_severity(value: float, limits: tuple[float, float]) -> int:
    """Return the index in `_LEVELS` of the highest level that `value` allows."""
    return sum(value < limit for limit in limits)


def _check_collapse(
    predictions: np.ndarray, missing_names: Sequence[str], names: Sequence[str]
) -> Iterator[Finding]:
    if len(predictions) > 1 and not np.ptp(predictions):
        yield (
            2,
            f"The predictions have collapsed: every target window gets the class {names[predictions[0]]}.",
        )
    elif missing_names:
        listed = _join_names(missing_names)
        yield (
            1,
            f"Never predicted: {listed}. Either the target lacks them, or they merged into other classes.",
        )
    yield (
        _get_severity(len(predictions), _WINDOW_COUNT_LIMITS),
        f"The target has only {len(predictions)} windows.",
    )


def _check_proportions(proportions: np.ndarray, prior: np.ndarray, names: Sequence[str]) -> Finding:
    ratios = np.divide(proportions, prior, out=np.ones(len(prior)), where=prior > 0)
    listed = dict.fromkeys([*np.argsort(-np.abs(proportions - prior))[:2].tolist(), int(ratios.argmin())])
    changes = ", ".join(f"{names[i]} {proportions[i]:.0%} against {prior[i]:.0%}" for i in listed)
    severity = max(
        _get_severity(ratios.min(), _PROPORTION_RATIO_LIMITS),
        _get_severity(1 - compute_total_variation(proportions, prior), _PRIOR_SIMILARITY_LIMITS),
    )
    return severity, f"The predicted class proportions differ from the sources': {changes}."


def _summarize_evidence(
    evidence: Evidence, class_names: Sequence[str], channel_names: Sequence[str]
) -> dict[str, Any]:
    merged = np.argwhere(np.triu(evidence.separation < _MIN_SEPARATION))
    excess = evidence.level_excess[:-1]
    return {
        "merged_classes": [[class_names[first], class_names[second]] for first, second in merged],
        "view_agreement": _name_values(class_names, evidence.view_agreement),
        "stability": _name_values(class_names, evidence.stability),
        "range_excess": _name_values(channel_names, np.where(excess == 0, np.nan, excess)),
        "amplitude_ratio": float(f"{np.exp(evidence.level_excess[-1]):.3g}"),
    }


def _check_evidence(evidence: Evidence, details: Mapping[str, Any]) -> Iterator[Finding]:
    yield (
        _get_severity(evidence.source_skill, _SOURCE_SKILL_LIMITS),
        f"The classes overlap even in the sources: cross-validation there covers {evidence.source_skill:.0%} "
        "of the way from chance to no errors.",
    )
    yield from _check_agreement(
        details["stability"], _STABILITY_LIMITS, "Repeats with other view weights agree"
    )
    if pairs := [" and ".join(pair) for pair in details["merged_classes"]]:
        yield 1, f"These classes have merged, and may be one class in the target: {_join_names(pairs)}."


def _compare_with_sources(evidence: Evidence, details: Mapping[str, Any]) -> Iterator[Finding]:
    agreement = details["view_agreement"]
    yield from _check_agreement(agreement, _CLASS_VIEW_AGREEMENT_LIMITS, "Independent views agree")
    mean = float(np.mean(list(agreement.values()) or 0))
    yield (
        _get_severity(mean, _MEAN_VIEW_AGREEMENT_LIMITS),
        f"Over all classes, the views agree on only {mean:.0%}.",
    )
    yield (
        _get_severity(evidence.similarity, _SIMILARITY_LIMITS),
        f"The classes are arranged differently than in the sources (cosine {evidence.similarity:.2f}), so "
        "some may be swapped, or the target may have other classes.",
    )
    excess = {name: value for name, value in details["range_excess"].items() if abs(value) > _MAX_MEAN_EXCESS}
    if excess:
        listed = _join_names([f"{name} by {value:+.3g}" for name, value in excess.items()])
        yield 1, f"Channel means lie outside the sources' range, in standard deviations: {listed}."
    if abs(evidence.level_excess[-1]) > _MAX_AMPLITUDE_EXCESS:
        yield (
            1,
            f"The amplitude is {details['amplitude_ratio']:g} times the sources' nearest; check the units.",
        )


def _check_agreement(
    agreement: Mapping[str, float], limits: tuple[float, float], subject: str
) -> Iterator[Finding]:
    doubtful = sorted((value, name) for name, value in agreement.items() if value < limits[0])
    if doubtful:
        listed = _join_names([f"{value:.0%} of {name}" for value, name in doubtful])
        yield _get_severity(doubtful[0][0], limits), f"{subject} on only {listed}."


def _name_values(names: Sequence[str], values: np.ndarray) -> dict[str, float]:
    return {
        name: round(value, 4)
        for name, value in zip(names, values.tolist(), strict=False)
        if not np.isnan(value)
    }


def _join_names(names: Sequence[str]) -> str:
    omitted_count = len(names) - _MAX_LISTED_NAMES
    return ", ".join(names[:_MAX_LISTED_NAMES]) + f" and {omitted_count} more" * (omitted_count > 0)
