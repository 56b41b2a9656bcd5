"""Small array functions. SciPy's and scikit-learn's would add their import time to every command."""

import numpy as np


def compute_log_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the log-probabilities over the last axis."""
    shifted = logits - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the probabilities over the last axis."""
    return np.exp(compute_log_softmax(logits))


def compute_squared_distances(points: np.ndarray, others: np.ndarray | None = None) -> np.ndarray:
    """Return the squared Euclidean distances [point, other]. `others` defaults to `points`."""
    others = points if others is None else others
    center = others.mean(0)
    points, others = points - center, others - center
    distances = points @ (-2 * others.T)
    distances += np.vecdot(points, points)[:, None]
    distances += np.vecdot(others, others)
    return np.maximum(distances, 0, out=distances)


def compute_normalized_distances(points: np.ndarray) -> np.ndarray:
    """Return the Euclidean distances between all rows, scaled to a mean square of 1."""
    distances = compute_squared_distances(points)
    distances /= distances.mean() + 1e-12
    return np.sqrt(distances, out=distances)


def sample_indices(row_count: int, max_count: int, seed: int = 0) -> np.ndarray:
    """Return up to `max_count` distinct random indices below `row_count`, sorted."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(seed).choice(row_count, max_count, replace=False))


def compute_proportions(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the fraction of `labels` in each class."""
    return np.bincount(labels, minlength=class_count) / max(len(labels), 1)


def compute_total_variation(first: np.ndarray, second: np.ndarray) -> float:
    """Return the total variation distance between two distributions, from 0 to 1."""
    return float(np.abs(first - second).sum() / 2)
