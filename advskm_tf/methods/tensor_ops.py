"""Tensor functions that several methods use."""

from advskm_tf.backend import tf


def smooth_labels(labels: tf.Tensor, label_smoothing: float, uniform: tf.Tensor | float) -> tf.Tensor:
    """Mix one-hot `labels` with `uniform`, which is 1 / class count, or 0 in a row that has no label."""
    return labels * (1 - label_smoothing) + label_smoothing * uniform


def compute_cross_entropy(labels: tf.Tensor, logits: tf.Tensor, label_smoothing: float = 0) -> tf.Tensor:
    """Return the mean cross-entropy of `logits` [row, class] against integer `labels` [row]."""
    class_count = logits.shape[1]
    # The sparse op has no deterministic GPU kernel.
    targets = smooth_labels(tf.one_hot(labels, class_count), label_smoothing, 1 / class_count)
    return tf.reduce_mean(tf.nn.softmax_cross_entropy_with_logits(targets, logits))


def compute_pairwise_distances(points: tf.Tensor) -> tf.Tensor:
    """Return the squared Euclidean distances between all rows. Rounding can make an entry negative."""
    norms = tf.reduce_sum(tf.square(points), 1)
    return norms[:, None] + norms - 2 * tf.matmul(points, points, transpose_b=True)


def compute_entropies(logits: tf.Tensor) -> tf.Tensor:
    """Return the entropy of each row's softmax."""
    log_probs = tf.nn.log_softmax(logits)
    return -tf.reduce_sum(tf.exp(log_probs) * log_probs, 1)


def compute_kl_divergences(reference_logits: tf.Tensor, logits: tf.Tensor) -> tf.Tensor:
    """Return KL(softmax(reference_logits) ‖ softmax(logits)) for each row."""
    reference = tf.nn.log_softmax(reference_logits)
    return tf.reduce_sum(tf.exp(reference) * (reference - tf.nn.log_softmax(logits)), 1)


def compute_outer_products(first: tf.Tensor, second: tf.Tensor) -> tf.Tensor:
    """Return the flattened outer product of each pair of rows."""
    return tf.reshape(first[:, :, None] * second[:, None, :], (first.shape[0], -1))
