"""Label propagation over the target's mutual nearest neighbours (Zhou et al., NeurIPS 2003)."""

import numpy as np

from advskm_tf.utils.arrays import compute_normalized_distances, compute_squared_distances, sample_indices

_NEIGHBOR_COUNT = 9
_LEVEL_DISTANCE_WEIGHT = 0.6
# A larger target is divided at random into blocks, so that the cost is linear in the windows.
_BLOCK_SIZE = 768
_MAX_LABELED_PER_BLOCK = 256
# A labelled window's own score outweighs all its edges by this factor.
_LABEL_WEIGHT = 5


class NeighborGraph:
    """Connects windows that are close in all views and in their channel means.

    Parameters
    ----------
    points : ndarray of shape (view, window, feature)
    view_weights : ndarray of shape (view,)
    levels : ndarray of shape (window, channel + 1)
        See `views.LEVELS`.
    labeled_count : int
        The first windows have labels, and belong to every block.
    """

    def __init__(
        self, points: np.ndarray, view_weights: np.ndarray, levels: np.ndarray, labeled_count: int
    ) -> None:
        self._labeled_count = labeled_count
        unlabeled = labeled_count + np.random.default_rng(0).permutation(len(levels) - labeled_count)
        self._smoothers: dict[tuple[float, bool], Smoother] = {}
        self._blocks = []
        for seed, part in enumerate(np.array_split(unlabeled, max(-(-len(unlabeled) // _BLOCK_SIZE), 1))):
            indices = np.concatenate(
                [sample_indices(labeled_count, _MAX_LABELED_PER_BLOCK, seed), np.sort(part)]
            )
            distances = _compute_distances(points[:, indices], view_weights, levels[indices])
            self._blocks.append((indices, _connect_mutual_neighbors(distances)))

    def build_smoother(self, edge_weight: float, use_labels: bool = False) -> "Smoother":
        """Return the operator that trades each window's own score against its neighbours'."""
        if smoother := self._smoothers.get((edge_weight, use_labels)):
            return smoother
        operators = []
        for indices, adjacency in self._blocks:
            is_clamped = use_labels & (indices < self._labeled_count)
            own_weights = np.where(is_clamped, _LABEL_WEIGHT * _NEIGHBOR_COUNT * edge_weight, 1)
            system = np.diag(own_weights + edge_weight * adjacency.sum(1)) - edge_weight * adjacency
            operator = np.linalg.inv(system) * own_weights
            # Subnormal numbers would slow every product.
            operators.append((indices, np.where(operator > 1e-9, operator, 0).astype(np.float32)))
        return self._smoothers.setdefault((edge_weight, use_labels), Smoother(operators))


class Smoother:
    """A linear operator on scores, as the row indices and the matrix of each block."""

    def __init__(self, operators: list[tuple[np.ndarray, np.ndarray]]) -> None:
        self._operators = operators

    def smooth_scores(self, scores: np.ndarray) -> np.ndarray:
        """Return [window, class] scores. An isolated window keeps its own."""
        smoothed = scores.copy()
        for indices, operator in self._operators:
            smoothed[indices] = operator @ scores[indices]
        return smoothed


def _compute_distances(points: np.ndarray, view_weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    variance = np.square(levels[:, -1]) * (levels.shape[1] - 1)
    relative = compute_squared_distances(levels[:, :-1].astype(np.float64)) / (
        variance[:, None] + variance + 1e-9
    )
    distances = _LEVEL_DISTANCE_WEIGHT * np.log1p(relative, dtype=np.float32)
    for view_points, weight in zip(points, view_weights.tolist(), strict=True):
        distances += weight * compute_normalized_distances(view_points)
    return distances


def _connect_mutual_neighbors(distances: np.ndarray) -> np.ndarray:
    neighbor_count = min(_NEIGHBOR_COUNT, len(distances) // 6)
    np.fill_diagonal(distances, np.inf)
    adjacency = np.zeros(distances.shape, bool)
    np.put_along_axis(adjacency, np.argpartition(distances, neighbor_count, 1)[:, :neighbor_count], True, 1)
    return adjacency & adjacency.T
