"""Everything that adaptation needs to know of the sources. It holds no window."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from advskm_tf.data.types import Sensors, Windows
from advskm_tf.plus import discriminants
from advskm_tf.plus.ablation import ALL_COMPONENTS, AblationConfig
from advskm_tf.plus.augmentation import augment_windows, is_high_frequency
from advskm_tf.plus.calibration import DomainCalibration, InputCalibration
from advskm_tf.plus.discriminants import compute_class_means, compute_covariance
from advskm_tf.plus.extraction import extract_views, get_sample_size
from advskm_tf.plus.views import LEVELS, VIEW_NAMES, concatenate_views
from advskm_tf.utils.arrays import compute_proportions, sample_indices
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.stored_format import add_key_prefix, select_key_prefix

# Standardised features are clipped here.
MAX_Z_SCORE = 6.0
MAX_WINDOW_COUNT = 4096

_MAX_VALUE_COUNT = 2**23
_MAX_CALIBRATION_WINDOW_COUNT, _MAX_CALIBRATION_VALUE_COUNT = 1024, 2**21
# Augmented copies fill the sample up to this size, with one or two copies of each window.
_AUGMENTED_WINDOW_COUNT = 4096
_MAX_FEATURE_COUNT = 512
_FISHER_EXPONENT = 0.3
_FOLD_COUNT = 3


@dataclass(frozen=True)
class ViewStatistics:
    """One view's selected features, their scaling, and their distribution in each class after it."""

    feature_indices: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    # Multiplies the z-score, and is higher for a feature that separates the classes.
    feature_weights: np.ndarray
    class_means: np.ndarray
    within_covariance: np.ndarray
    # The cross-validated balanced accuracy, from 0 at chance to 1.
    skill: float

    @classmethod
    def fit(cls, features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> Self:
        """Summarise `features` [row, feature]. `labels` must hold every class from 0."""
        one_hot = np.eye(labels.max() + 1, dtype=np.float32)[labels]
        mean, std = features.mean(0, dtype=np.float64).astype(np.float32), features.std(0) + 0.01
        scores = np.clip((features - mean) / std, -MAX_Z_SCORE, MAX_Z_SCORE)
        class_means = compute_class_means(scores, one_hot)
        residuals = scores - class_means[labels]
        between, within = np.square(class_means).mean(0), np.square(residuals).mean(0)
        fisher_scores = between / (between + within + 1e-6)
        indices = np.sort(np.argsort(-fisher_scores, kind="stable")[:_MAX_FEATURE_COUNT])
        weights = ((fisher_scores + 0.01) ** _FISHER_EXPONENT / np.sqrt(within + 0.1))[indices]
        class_means, covariance = (
            class_means[:, indices] * weights,
            compute_covariance(residuals[:, indices] * weights),
        )
        axes = discriminants.compute_principal_axes(covariance + compute_covariance(class_means))
        skill = _cross_validate(scores[:, indices] @ (weights[:, None] * axes), one_hot, folds)
        return cls(indices, mean[indices], std[indices], weights, class_means, covariance, skill)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the stored form, which has one triangle of the covariance."""
        return {
            "feature_indices": self.feature_indices,
            "mean": self.mean,
            "std": self.std,
            "feature_weights": self.feature_weights,
            "class_means": self.class_means,
            "within_covariance": self.within_covariance[np.tri(len(self.mean), dtype=bool)],
            "skill": np.array(self.skill),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the object that `to_arrays` serialised."""
        is_lower = np.tri(len(arrays["mean"]), dtype=bool)
        covariance = np.zeros(is_lower.shape, np.float32)
        covariance[is_lower] = covariance.T[is_lower] = arrays["within_covariance"]
        names = ("feature_indices", "mean", "std", "feature_weights", "class_means")
        indices, mean, std, weights, class_means = (arrays[name] for name in names)
        return cls(indices, mean, std, weights, class_means, covariance, float(arrays["skill"]))


@dataclass(frozen=True)
class SourceStatistics:
    """The sources' calibration, class proportions and views.

    Attributes
    ----------
    domain : DomainCalibration
        Of the pooled sources. It serves a model that has no target.
    class_prior : ndarray of shape (class,)
        A class with 0 has no row in the views' `class_means`.
    level_range : ndarray of shape (2, channel + 1)
        The 1st and 99th percentile of `views.LEVELS`.
    """

    calibration: InputCalibration
    domain: DomainCalibration
    class_prior: np.ndarray
    level_range: np.ndarray
    views: dict[str, ViewStatistics]

    @classmethod
    def fit(
        cls,
        sources: Sequence[Windows],
        class_count: int,
        sensors: Sensors,
        seed: int,
        ablation: AblationConfig = ALL_COMPONENTS,
        max_window_count: int = MAX_WINDOW_COUNT,
    ) -> Self:
        """Summarise a sample of `sources` in which rare classes are kept whole."""
        rng = np.random.default_rng(seed)
        class_prior = np.mean([compute_proportions(source.y, class_count) for source in sources], 0)
        size = get_sample_size(sources[0].x.shape[1:], max_window_count, _MAX_VALUE_COUNT)
        sources = _sample_sources(sources, size, rng)
        pooled = Windows.concatenate(sources)
        sample = sample_calibration_windows(pooled.x)
        calibration = InputCalibration.fit(sample, sensors, rng)
        pooled_domain = DomainCalibration.fit(sample, calibration)
        can_interpolate = not is_high_frequency(sample, calibration)
        domains = [pooled_domain]
        if len(sources) > 1:
            domains = [DomainCalibration.fit(sample_calibration_windows(s.x), calibration) for s in sources]
        chunks = [extract_views(s.x, calibration, d) for s, d in zip(sources, domains, strict=True)]
        copy_count = ablation.augmentation * int(np.clip(_AUGMENTED_WINDOW_COUNT // len(pooled) - 1, 1, 2))
        for source, domain in list(zip(sources, domains, strict=True)) * copy_count:
            augmented = augment_windows(source.x, calibration, can_interpolate, rng)
            chunks.append(extract_views(augmented, replace(calibration, is_padded=False), domain))
        features = concatenate_views(chunks)
        require_finite_views(features, "sources")
        labels = np.unique(pooled.y, return_inverse=True)[1]
        labels, folds = (np.tile(values, 1 + copy_count) for values in (labels, _assign_folds(labels)))
        views = {
            name: ViewStatistics.fit(features[name], labels, folds)
            for name in ablation.views
            if name in features
        }
        level_range = np.quantile(features[LEVELS][: len(pooled)], [0.01, 0.99], 0)
        return cls(calibration, pooled_domain, class_prior, level_range, views)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the stored form."""
        arrays = {"class_prior": self.class_prior, "level_range": self.level_range}
        arrays |= add_key_prefix("input", self.calibration.to_arrays())
        arrays |= add_key_prefix("domain", self.domain.to_arrays())
        for name, view in self.views.items():
            arrays |= add_key_prefix(name, view.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> Self:
        """Return the object that `to_arrays` serialised."""
        return cls(
            InputCalibration.from_arrays(select_key_prefix("input", arrays)),
            DomainCalibration.from_arrays(select_key_prefix("domain", arrays)),
            arrays["class_prior"],
            arrays["level_range"],
            {
                name: ViewStatistics.from_arrays(view_arrays)
                for name in VIEW_NAMES
                if (view_arrays := select_key_prefix(name, arrays))
            },
        )


def sample_calibration_windows(windows: np.ndarray) -> np.ndarray:
    """Return as many of `windows` as a calibration needs."""
    size = get_sample_size(windows.shape[1:], _MAX_CALIBRATION_WINDOW_COUNT, _MAX_CALIBRATION_VALUE_COUNT)
    return windows[sample_indices(len(windows), size)]


def require_finite_views(features: Mapping[str, np.ndarray], side: str) -> None:
    """Raise `UserError` if a feature has overflowed."""
    if not all(np.isfinite(values).all() for values in features.values()):
        raise UserError(f"the windows of the {side} hold values too large for the model")


def _sample_sources(sources: Sequence[Windows], size: int, rng: np.random.Generator) -> list[Windows]:
    """Keep about `size` windows in order, by limiting the count of each class in each source."""
    counts = np.concatenate([np.bincount(source.y) for source in sources])
    if counts.sum() <= size:
        return list(sources)
    limits = np.arange(1, size + 1)
    limit = limits[np.searchsorted(np.minimum(counts, limits[:, None]).sum(1), size)]
    samples = []
    for source in sources:
        parts = [rng.permutation(np.flatnonzero(source.y == label))[:limit] for label in np.unique(source.y)]
        samples.append(source[np.sort(np.concatenate(parts))])
    return samples


def _assign_folds(labels: np.ndarray) -> np.ndarray:
    """Divide each class into consecutive blocks, so that neighbours in time share a fold."""
    folds = np.zeros(len(labels), int)
    for label in range(labels.max() + 1):
        indices = np.flatnonzero(labels == label)
        folds[indices] = np.arange(len(indices)) * _FOLD_COUNT // len(indices)
    return folds


def _cross_validate(points: np.ndarray, one_hot: np.ndarray, folds: np.ndarray) -> float:
    labels, class_count = one_hot.argmax(1), one_hot.shape[1]
    is_correct = np.zeros(len(labels), np.float32)
    for fold in np.unique(folds):
        is_training = folds != fold
        means = compute_class_means(points[is_training], one_hot[is_training])
        covariance = compute_covariance((points - means[labels])[is_training])
        weights = discriminants.fit_discriminants(means[None], covariance[None])
        predictions = discriminants.compute_logits(points[None, ~is_training], weights).argmax(1)
        is_correct[~is_training] = predictions == labels[~is_training]
    accuracy = compute_class_means(is_correct[:, None], one_hot).mean()
    return max(float(accuracy * class_count - 1) / max(class_count - 1, 1), 1e-3)
