"""Fixed discrepancies. Each maps source and target features, both [row, feature], to a scalar."""

from advskm_tf.backend import tf
from advskm_tf.methods.tensor_ops import compute_pairwise_distances
from advskm_tf.networks.kernels import compute_mean_distance

_BANDWIDTHS = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 5, 10, 15, 20, 25, 30, 35, 100, 1e3, 1e4, 1e5, 1e6)


def compute_ddc_loss(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return the MMD² under a linear kernel (Tzeng et al., 2014)."""
    return compute_mean_distance(source, target)


def compute_dan_loss(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return the biased MMD² under a sum of Gaussian kernels (Long et al., 2015)."""
    # The narrowest kernels magnify rounding a millionfold, so distances are computed in float64.
    rows = tf.cast(tf.concat([source, target], 0), tf.float64)
    distances = tf.cast(compute_pairwise_distances(rows), tf.float32)
    rates = tf.constant([-0.5 / bandwidth for bandwidth in _BANDWIDTHS])[:, None, None]
    gram = tf.reduce_sum(tf.exp(rates * tf.nn.relu(distances)), 0)
    return tf.maximum(_compute_gram_mmd(gram, source.shape[0], target.shape[0]), 1e-4)


def compute_coral_loss(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return the mean squared difference of the covariances (Sun and Saenko, 2016)."""

    def compute_covariance(rows: tf.Tensor) -> tf.Tensor:
        centered = _center_rows(rows)
        return tf.matmul(centered, centered, transpose_a=True) / max(rows.shape[0] - 1, 1)

    return tf.reduce_mean(tf.square(compute_covariance(source) - compute_covariance(target)))


def compute_cmd_loss(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return the summed distances of the means, and of central moments 2 and 3 (Zellinger et al., 2017)."""

    def compute_moments(rows: tf.Tensor) -> tf.Tensor:
        centered = _center_rows(rows)
        squares = tf.square(centered)
        return tf.stack([tf.reduce_mean(power, 0) for power in (rows, squares, squares * centered)])

    squared_distances = tf.reduce_sum(tf.square(compute_moments(source) - compute_moments(target)), 1)
    # The square root has no gradient at 0; the lower bound gives it a gradient of 0.
    return tf.reduce_sum(tf.sqrt(tf.maximum(squared_distances, 1e-24)))


def compute_homm_loss(source: tf.Tensor, target: tf.Tensor) -> tf.Tensor:
    """Return the mean squared difference of the third central moment tensors (Chen et al., 2020).

    ⟨u⊗u⊗u, v⊗v⊗v⟩ = ⟨u, v⟩³, so the tensors are never built.
    """
    rows = tf.concat([_center_rows(source), _center_rows(target)], 0)
    gram = tf.matmul(rows, rows, transpose_b=True) / rows.shape[1]
    return _compute_gram_mmd(tf.square(gram) * gram, source.shape[0], target.shape[0])


def _center_rows(rows: tf.Tensor) -> tf.Tensor:
    return rows - tf.reduce_mean(rows, 0)


def _compute_gram_mmd(gram: tf.Tensor, source_count: int, target_count: int) -> tf.Tensor:
    """Return the biased MMD² from the Gram matrix of the source's rows followed by the target's."""
    weights = tf.constant([1 / source_count] * source_count + [-1 / target_count] * target_count)
    return tf.reduce_sum(weights * tf.linalg.matvec(gram, weights))
