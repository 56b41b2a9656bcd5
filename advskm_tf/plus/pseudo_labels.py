"""Pseudo-labels from scores: class balancing, and selection by confidence."""

import numpy as np

from advskm_tf.utils.arrays import compute_log_softmax

_SINKHORN_ITERATION_COUNT = 20


def balance_classes(scores: np.ndarray, expected_prior: np.ndarray, exponent: float) -> np.ndarray:
    """Return log-probabilities with a per-class bias towards `expected_prior` (unbalanced Sinkhorn).

    An `exponent` of 1 enforces the prior; at 0.8 a class's odds rise by the fourth power of its shortfall.
    """
    odds = np.exp(np.maximum(scores - scores.max(1, keepdims=True), -60), dtype=np.float64)
    bias = np.zeros(len(expected_prior))
    for _ in range(_SINKHORN_ITERATION_COUNT):
        factors = np.exp(bias)
        prior = (1 / (odds @ factors)) @ odds * factors / len(odds)
        bias = exponent * (bias + np.log((expected_prior + 1e-6) / (prior + 1e-9)))
    return compute_log_softmax(scores + bias)


def select_confident_labels(log_probs: np.ndarray, keep_fraction: float) -> np.ndarray:
    """Return one-hot pseudo-labels [window, class] for the most confident `keep_fraction` of each class.

    The rows of all other windows are zero.
    """
    labels, confidence = log_probs.argmax(1), log_probs.max(1)
    one_hot = np.zeros(log_probs.shape, np.float32)
    for label in np.unique(labels):
        indices = np.flatnonzero(labels == label)
        order = np.argsort(-confidence[indices], kind="stable")
        one_hot[indices[order[: int(np.ceil(keep_fraction * len(indices)))]], label] = 1
    return one_hot
