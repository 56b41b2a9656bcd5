"""Linear discriminant analysis, for all views at once. Views are the first axis of every array."""

import numpy as np

# The dimension of each view after its principal components are selected. A smaller view is padded with 0.
VIEW_DIMENSION = 64

_SHRINKAGE = 0.3
_ORTHONORMALIZATION_COUNT = 2


def compute_principal_axes(covariance: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis [feature, VIEW_DIMENSION] of the leading eigenvectors' span."""
    if len(covariance) <= VIEW_DIMENSION:
        return np.eye(len(covariance), VIEW_DIMENSION, dtype=np.float32)
    # Subspace iteration (Halko, Martinsson and Tropp, 2011), several times as fast as a full decomposition.
    basis = np.random.default_rng(0).standard_normal((len(covariance), VIEW_DIMENSION))
    precise = covariance.astype(np.float64)
    for _ in range(_ORTHONORMALIZATION_COUNT):
        basis = np.linalg.qr(precise @ (precise @ basis))[0]
    return basis.astype(np.float32)


def compute_class_means(points: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return [..., class, feature] means of `points`, from `weights` [row, class]. An empty class has 0."""
    return (weights / np.maximum(weights.sum(0), 1e-9)).T @ points


def compute_covariance(residuals: np.ndarray) -> np.ndarray:
    """Return the second moments [..., feature, feature] of [..., row, feature]."""
    return residuals.swapaxes(-1, -2) @ residuals / max(residuals.shape[-2], 1)


def shrink_covariance(covariance: np.ndarray) -> np.ndarray:
    """Move each view's covariance towards a multiple of the identity."""
    variances = np.diagonal(covariance, 0, -2, -1)
    mean_variance = variances.sum(-1) / np.maximum(np.count_nonzero(variances, -1), 1)
    ridge = (_SHRINKAGE * mean_variance + 1e-5)[..., None, None] * np.eye(covariance.shape[-1])
    return ((1 - _SHRINKAGE) * covariance + ridge).astype(np.float32)


def fit_discriminants(means: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return [view, feature + 1, class] weights, whose last row is the bias.

    Each view's logits sum to 0, and are divided by its RMS Mahalanobis distance between classes. So no
    view dominates by being overconfident.
    """
    center = means.mean(1, keepdims=True)
    centered = (means - center).swapaxes(1, 2)
    weights = np.linalg.solve(shrink_covariance(covariance), centered)
    squared_norms = (weights * centered).sum(1, keepdims=True)
    bias = -center @ weights - (squared_norms - squared_norms.mean(2, keepdims=True)) / 2
    scale = np.sqrt(2 * squared_norms.sum(2, keepdims=True) / max(means.shape[1] - 1, 1)) + 1e-6
    return np.concatenate([weights, bias], 1) / scale


def compute_view_logits(points: np.ndarray, discriminants: np.ndarray) -> np.ndarray:
    """Return [view, row, class] logits of `points` [view, row, feature]."""
    return points @ discriminants[:, :-1] + discriminants[:, -1:]


def compute_logits(points: np.ndarray, discriminants: np.ndarray) -> np.ndarray:
    """Return [row, class] logits, summed over the views."""
    return compute_view_logits(points, discriminants).sum(0)
