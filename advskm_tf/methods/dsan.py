"""The deep subdomain adaptation network (Zhu et al., IEEE TNNLS 2021)."""

from advskm_tf.backend import tf
from advskm_tf.methods.base import LossDict
from advskm_tf.methods.batch import Batch, Outputs
from advskm_tf.methods.domainwise import DomainwiseMethod
from advskm_tf.methods.tensor_ops import compute_pairwise_distances

# Multiples of the batch's mean squared distance.
_BANDWIDTH_FACTORS = (0.25, 0.5, 1.0, 2.0, 4.0)


class Dsan(DomainwiseMethod):
    """Minimises the local MMD, which compares the domains class by class."""

    def compute_adaptation_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        source, target = outputs.source, outputs.target
        return {
            "discrepancy": compute_local_mmd(
                source["features"], batch.source.labels, target["features"], target["logits"]
            )
        }


def compute_local_mmd(
    source: tf.Tensor, source_labels: tf.Tensor, target: tf.Tensor, target_logits: tf.Tensor
) -> tf.Tensor:
    """Return the mean biased MMD² of the classes that are among both sides' labels and predictions.

    A target row counts towards each class by its predicted probability, which gets no gradient.
    """
    class_count, row_count = target_logits.shape[1], source.shape[0] + target.shape[0]
    memberships = tf.one_hot(source_labels, class_count), tf.stop_gradient(tf.nn.softmax(target_logits))
    predictions = tf.one_hot(tf.argmax(target_logits, 1), class_count)
    is_shared = tf.reduce_max(memberships[0], 0) * tf.reduce_max(predictions, 0)
    source_weights, target_weights = (rows / (tf.reduce_sum(rows, 0) + 1e-12) for rows in memberships)
    weights = tf.concat([source_weights, -target_weights], 0) * is_shared

    distances = tf.nn.relu(compute_pairwise_distances(tf.concat([source, target], 0)))
    mean_distance = tf.stop_gradient(tf.reduce_sum(distances)) / (row_count * (row_count - 1)) + 1e-12
    bandwidths = mean_distance * tf.constant(_BANDWIDTH_FACTORS)[:, None, None]
    gram = tf.reduce_sum(tf.exp(-distances / bandwidths), 0)
    return tf.reduce_sum(weights * tf.matmul(gram, weights)) / tf.maximum(tf.reduce_sum(is_shared), 1)
