"""A model with its diagnosis and novelty detector, for the commands and the estimator alike.

TensorFlow is loaded only for a network.
"""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from advskm_tf.classifier import Classifier, average_probabilities
from advskm_tf.config import Config, get_defaults
from advskm_tf.data.task import Task, clip_spikes
from advskm_tf.data.types import Windows
from advskm_tf.evaluation.novelty import NoveltyDetector, exclude_constant_windows, find_constant_windows
from advskm_tf.evaluation.trust import TrustReport, diagnose_predictions
from advskm_tf.plus.evidence import Evidence
from advskm_tf.plus.fitting import adapt_model, build_unadapted_model, sample_target_windows
from advskm_tf.plus.model import PlusModel
from advskm_tf.plus.source_statistics import SourceStatistics
from advskm_tf.utils.arrays import sample_indices
from advskm_tf.utils.workers import limit_blas_threads

logger = logging.getLogger(__name__)

# The windows of each side with which advskm_plus gives a second opinion on a network.
_REFERENCE_WINDOW_COUNT = 768
_WINDOWS_PER_CHUNK = 2**13
_MIN_CONSTANT_FRACTION = 0.01
_NETWORK_SETTINGS = (
    *(
        "model",
        "steps",
        "epochs",
        "weight_decay",
        "train_batch",
        "batch_division",
        "lr",
        "lr_schedule",
        "lr_kernel_mult",
        "alpha",
        "ramp",
    ),
    *("label_smoothing", "adv_steps", "kernel_width", "ensemble", "moving_average", "log_plots_steps"),
)


@dataclass(frozen=True)
class FittedModel:
    """A trained model. `trust` is None without a target; it and `novelty` are None for format 1."""

    classifier: Classifier
    trust: TrustReport | None = None
    novelty: NoveltyDetector | None = None

    def to_dict(self) -> dict[str, Any]:
        """Return the form that a pickled estimator stores: the content of each file of a run."""
        return {
            "npz" if isinstance(self.classifier, PlusModel) else "keras": self.classifier.to_bytes(),
            "trust": self.trust and self.trust.to_dict(),
            "novelty": self.novelty and self.novelty.to_bytes(),
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any], eval_batch: int) -> Self:
        """Return the object that `to_dict` serialised."""
        trust = content["trust"] and TrustReport.from_dict(content["trust"])
        novelty = content["novelty"] and NoveltyDetector.from_bytes(content["novelty"])
        if "npz" in content:
            return cls(PlusModel.from_bytes(content["npz"]), trust, novelty)
        from advskm_tf.training.inference_model import InferenceModel

        return cls(InferenceModel.from_bytes(content["keras"], eval_batch), trust, novelty)

    def classify_windows(self, windows: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """Return the class probabilities, and the novelty scores if there is a detector."""
        if self.novelty is None:
            return self.classifier.predict_probabilities(windows), None
        probabilities, scores = [], []
        # The features of all windows together could exceed the windows themselves.
        for start in range(0, len(windows), _WINDOWS_PER_CHUNK):
            members = self.classifier.compute_outputs(chunk := windows[start : start + _WINDOWS_PER_CHUNK])
            with np.errstate(invalid="ignore"):
                probabilities.append(average_probabilities(members))
                scores.append(self.novelty.compute_scores(chunk, members))
        return np.concatenate(probabilities), np.concatenate(scores)


@dataclass(frozen=True)
class ModelNames:
    """The names of a model's outputs and of its input channels."""

    classes: Sequence[str]
    channels: Sequence[str]


def fit_closed_form(config: Config, task: Task, names: ModelNames) -> FittedModel:
    """Train advskm_plus."""
    defaults = get_defaults(config.method, config.preset)
    if ignored := [name for name in _NETWORK_SETTINGS if getattr(config, name) != defaults[name]]:
        logger.info("%s trains no network, so these have no effect: %s.", config.method, ", ".join(ignored))
    spec, allows_constant = task.input_spec, _has_constant_windows(task.sources)
    with limit_blas_threads():
        source = SourceStatistics.fit(task.sources, spec.class_count, spec.sensors, config.seed)
        if task.target is not None:
            return _adapt_closed_form(source, task.target, task.labeled_target, names, allows_constant)
        model = build_unadapted_model(source)
        return FittedModel(
            model, None, NoveltyDetector.fit(model, _sample_sources(task), False, allows_constant)
        )


def adapt_fitted_model(
    fitted: FittedModel, target: np.ndarray, labeled: Windows | None, names: ModelNames, seed: int
) -> FittedModel:
    """Return a new model for `target`, without the sources: by advskm_plus's own method, or by SHOT.

    Parameters
    ----------
    fitted : FittedModel
        It is not modified.
    target : ndarray of shape (window, time, channel)
    labeled : Windows or None
        Labels are indices in `names.classes`, which begins with the classes of `fitted`.
    names : ModelNames
    seed : int

    Returns
    -------
    FittedModel
    """
    allows_constant = bool(fitted.novelty and fitted.novelty.allows_constant)
    target = clip_spikes(target)
    if isinstance(fitted.classifier, PlusModel):
        with limit_blas_threads():
            return _adapt_closed_form(fitted.classifier.source, target, labeled, names, allows_constant)
    from advskm_tf.training.shot import adapt_network

    target = exclude_constant_windows(target, allows_constant)
    model = adapt_network(fitted.classifier.to_bytes(), target, labeled, len(names.classes), seed)
    known_prior = fitted.trust and fitted.trust.source_proportions
    prior = np.array([known_prior.get(name, 0) for name in names.classes]) if known_prior else None
    predictions = model.predict_probabilities(_sample_windows(target)).argmax(1)
    trust = diagnose_predictions(predictions, names.classes, names.channels, prior, None)
    return FittedModel(model, trust, NoveltyDetector.fit(model, target, True, allows_constant))


class NetworkAssessor:
    """Diagnoses networks that were trained on `task`, with advskm_plus as an independent reference."""

    def __init__(self, task: Task, names: ModelNames, seed: int) -> None:
        self._task, self._names, self._seed = task, names, seed
        self._allows_constant = _has_constant_windows(task.sources)

    def assess_model(self, model: Classifier) -> FittedModel:
        """Return `model` with its diagnosis and its novelty detector."""
        target, names = self._task.target, self._names
        windows = _sample_sources(self._task) if target is None else target
        with limit_blas_threads():
            novelty = NoveltyDetector.fit(model, windows, target is not None, self._allows_constant)
            if target is None:
                return FittedModel(model, None, novelty)
            sample, reference, evidence = self._reference
            predictions, expected = (m.predict_probabilities(sample).argmax(1) for m in (model, reference))
        prior = reference.source.class_prior
        trust = diagnose_predictions(predictions, names.classes, names.channels, prior, evidence, expected)
        return FittedModel(model, trust, novelty)

    @cached_property
    def _reference(self) -> tuple[np.ndarray, PlusModel, Evidence]:
        task, spec = self._task, self._task.input_spec
        assert task.target is not None
        source = SourceStatistics.fit(
            task.sources, spec.class_count, spec.sensors, self._seed, max_window_count=_REFERENCE_WINDOW_COUNT
        )
        sample = exclude_constant_windows(_sample_windows(task.target), self._allows_constant)
        model, evidence, _ = adapt_model(source, sample, task.labeled_target, spec.class_count)
        return sample, model, evidence


def log_trust(trust: TrustReport | None) -> None:
    """Log the diagnosis, as a warning if its level is low."""
    if trust:
        logger.log(logging.WARNING if trust.level == "low" else logging.INFO, "%s", trust)


def _adapt_closed_form(
    source: SourceStatistics,
    target: np.ndarray,
    labeled: Windows | None,
    names: ModelNames,
    allows_constant: bool,
) -> FittedModel:
    target = sample_target_windows(exclude_constant_windows(target, allows_constant))
    model, evidence, outputs = adapt_model(source, target, labeled, len(names.classes))
    trust = diagnose_predictions(
        evidence.predictions, names.classes, names.channels, source.class_prior, evidence
    )
    return FittedModel(model, trust, NoveltyDetector.from_outputs(target, [outputs], True, allows_constant))


def _sample_windows(windows: np.ndarray) -> np.ndarray:
    return windows[sample_indices(len(windows), _REFERENCE_WINDOW_COUNT)]


def _sample_sources(task: Task) -> np.ndarray:
    size = -(-_REFERENCE_WINDOW_COUNT // len(task.sources))
    return np.concatenate([source.x[sample_indices(len(source), size)] for source in task.sources])


def _has_constant_windows(sources: Sequence[Windows]) -> bool:
    fractions = [find_constant_windows(_sample_windows(source.x)).mean() for source in sources]
    return bool(np.mean(fractions) >= _MIN_CONSTANT_FRACTION)
