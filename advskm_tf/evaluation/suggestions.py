"""Selection of the target windows whose labels would help most."""

import numpy as np

from advskm_tf.classifier import Classifier, average_probabilities, concatenate_features
from advskm_tf.evaluation.novelty import find_constant_windows
from advskm_tf.utils.arrays import compute_normalized_distances, sample_indices
from advskm_tf.utils.errors import UserError

MAX_SUGGESTION_COUNT = 1000

_MAX_CANDIDATE_COUNT = 2048
_LOGIT_DISTANCE_WEIGHT = 0.5
# A window's weight is its predicted class's size to this power, so that rare classes get labels too.
_CLASS_SIZE_EXPONENT = -0.25
_MAX_REFINED_COUNT = 64


def sample_candidates(window_count: int) -> np.ndarray:
    """Return the indices of the windows to choose among, which bounds the cost."""
    return sample_indices(window_count, _MAX_CANDIDATE_COUNT)


def select_windows(
    model: Classifier, candidates: np.ndarray, count: int, labeled: np.ndarray | None = None
) -> np.ndarray:
    """Return the indices of k-medoids of `candidates` in the model's features and logits.

    Parameters
    ----------
    model : Classifier
    candidates : ndarray of shape (window, time, channel)
        The windows at `sample_candidates`.
    count : int
    labeled : ndarray of shape (labelled window, time, channel), optional
        Windows that already have labels. They count as medoids, so that others are suggested.

    Returns
    -------
    ndarray of shape (count,)
        Distinct indices, the most representative first.
    """
    max_count = min(len(candidates), MAX_SUGGESTION_COUNT)
    if not 1 <= count <= max_count:
        raise UserError(f"count must be between 1 and {max_count:,} for these windows, not {count}")
    windows = candidates
    if labeled is not None:
        windows = np.concatenate([candidates, labeled[sample_indices(len(labeled), _MAX_CANDIDATE_COUNT)]])
    members = model.compute_outputs(windows)
    features, logits = concatenate_features(members), np.mean([member["logits"] for member in members], 0)
    if not np.isfinite(logits).all():
        raise UserError("the windows hold values too large for the model")
    classes = average_probabilities(members).argmax(1)[: len(candidates)]
    distances = compute_normalized_distances(features)
    distances += _LOGIT_DISTANCE_WEIGHT * compute_normalized_distances(logits - logits.mean(1, keepdims=True))
    # A dead sensor's windows form a tight cluster, whose label is of no use.
    weights = np.bincount(classes)[classes] ** _CLASS_SIZE_EXPONENT * ~find_constant_windows(candidates)
    costs = distances[:, : len(candidates)] * weights.astype(np.float32)
    initial_costs = np.minimum(costs.max(0), costs[len(candidates) :].min(0, initial=np.inf))
    return np.array(_find_medoids(costs[: len(candidates)], initial_costs, count))


def _find_medoids(costs: np.ndarray, initial_costs: np.ndarray, count: int) -> list[int]:
    """Minimise the sum of each column's lowest cost over the chosen rows: greedily, and then by swaps."""

    def find_best_row(current_costs: np.ndarray, chosen: list[int]) -> int:
        totals = np.minimum(costs, current_costs).sum(1)
        totals[chosen] = np.inf
        return int(totals.argmin())

    medoids: list[int] = []
    current_costs = initial_costs
    for _ in range(count):
        medoids.append(find_best_row(current_costs, medoids))
        current_costs = np.minimum(current_costs, costs[medoids[-1]])
    for index in list(range(count)) * 2 if 1 < count <= _MAX_REFINED_COUNT else ():
        others = medoids[:index] + medoids[index + 1 :]
        medoids[index] = find_best_row(np.minimum(initial_costs, costs[others].min(0)), others)
    return medoids
