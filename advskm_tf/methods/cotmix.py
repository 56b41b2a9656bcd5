"""Contrastive domain adaptation by temporal mixup (Eldele et al., IEEE TAI 2023)."""

from advskm_tf.backend import tf
from advskm_tf.methods.base import LossDict
from advskm_tf.methods.batch import Batch, Outputs, TensorDict
from advskm_tf.methods.domainwise import DomainwiseMethod
from advskm_tf.methods.tensor_ops import compute_entropies

_TEMPERATURE = 0.2


class CoTMix(DomainwiseMethod):
    """Contrasts each window's logits with those of the window mixed with the other domain."""

    def compute_outputs(self, batch: Batch) -> Outputs:
        source, target = sides = batch.side_windows
        joint, ratio, length = self.run_network(sides), self.config.mix_ratio, self.config.mix_length
        mixed = mix_windows(source, target, ratio, length), mix_windows(target, source, ratio, length)
        return Outputs(joint | {"mixed_logits": self.run_network(mixed)["logits"]}, batch.row_counts)

    def compute_adaptation_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        def concatenate_views(part: TensorDict) -> tf.Tensor:
            return tf.concat([part["logits"], part["mixed_logits"]], 0)

        # As in the authors' code, only the target's logits are normalised, and the source's term is scaled.
        source_views, target_views = map(concatenate_views, (outputs.source, outputs.target))
        target_views, row_indices = tf.math.l2_normalize(target_views, 1), tf.range(batch.target.row_count)
        return {
            "source_contrast": _TEMPERATURE * compute_contrastive_loss(source_views, batch.source.labels),
            "target_contrast": compute_contrastive_loss(target_views, row_indices),
            "entropy": self.config.entropy_weight
            * tf.reduce_mean(compute_entropies(outputs.target["logits"])),
        }


def mix_windows(dominant: tf.Tensor, other: tf.Tensor, ratio: float, length: int) -> tf.Tensor:
    """Mix `dominant` with a circular moving average of `other` over `length` time steps."""
    row_count, window_length = dominant.shape[:2]
    length = min(length, window_length)
    other = tf.gather(other, tf.range(row_count) % other.shape[0])
    padded = tf.gather(other, (tf.range(window_length + length - 1) - length // 2) % window_length, axis=1)
    return ratio * dominant + (1 - ratio) * tf.nn.avg_pool1d(padded, length, 1, "VALID")


def compute_contrastive_loss(views: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """Return the supervised contrastive loss of `views`, which holds every row of `labels` twice over.

    With a label of its own for each row, this is the NT-Xent loss.
    """
    labels, is_self = tf.tile(labels, [2]), tf.eye(views.shape[0])
    log_probs = tf.nn.log_softmax(tf.matmul(views, views, transpose_b=True) / _TEMPERATURE - 1e9 * is_self)
    is_positive = tf.cast(labels[:, None] == labels, tf.float32) - is_self
    return -tf.reduce_mean(tf.reduce_sum(is_positive * log_probs, 1) / tf.reduce_sum(is_positive, 1))
