"""VADA, and its refinement on the target alone, DIRT-T (Shu, Bui, Narui and Ermon, ICLR 2018)."""

from advskm_tf.backend import tf
from advskm_tf.config import Config
from advskm_tf.data.task import InputSpec
from advskm_tf.methods.base import LossDict
from advskm_tf.methods.batch import Batch, Outputs
from advskm_tf.methods.domainwise import DiscriminatorMethod
from advskm_tf.methods.tensor_ops import compute_entropies, compute_kl_divergences
from advskm_tf.networks.factory import LayerFactory

# The norm of a window's perturbation, in standardised units.
_RADIUS = 3.5
# The run has this many rounds. The last few are the refinement, and each starts with a new teacher.
_ROUND_COUNT, _REFINEMENT_ROUND_COUNT = 20, 4


class DirtT(DiscriminatorMethod):
    """A domain adversary, entropy and virtual adversarial training; then a teacher replaces the source."""

    def __init__(self, config: Config, input_spec: InputSpec, factory: LayerFactory) -> None:
        super().__init__(config, input_spec, factory)
        self.build_discriminator(factory, self.feature_width, hidden_width=64)
        self.teacher = self.build_network(factory.create_scope("teacher"))
        self.round_index = self.add_state("round_index", ())

    def on_step_begin(self, batch: Batch) -> None:
        round_index = tf.floor(batch.progress * _ROUND_COUNT)
        is_new_round = tf.not_equal(round_index, self.round_index.value)
        self.round_index.assign(round_index)
        for teacher, student in zip(self.teacher.weights, self.network.weights, strict=True):
            teacher.assign(tf.where(is_new_round, student.value, teacher.value))

    def compute_outputs(self, batch: Batch) -> Outputs:
        """Add "perturbed_logits". Those passes reuse the dropout masks, and leave the statistics alone."""
        state_before = self._get_network_state()
        joint = self.run_network(sides := batch.side_windows)
        state_after, logits = self._get_network_state(), tf.stop_gradient(joint["logits"])
        scale = tf.constant(self.input_spec.channel_std or 1.0)

        def compute_perturbed_logits(offsets: tf.Tensor) -> tf.Tensor:
            self._set_network_state(state_before)
            side_offsets = tf.split(scale * offsets, [windows.shape[0] for windows in sides])
            return self.run_network([x + offset for x, offset in zip(sides, side_offsets, strict=True)])[
                "logits"
            ]

        # One power iteration. Its probe has the full radius, since bfloat16 would round a small one away.
        probe = _scale_to_radius(
            tf.random.stateless_normal((logits.shape[0], *self.input_spec.window_shape), batch.seed)
        )
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(probe)
            divergence = tf.reduce_sum(compute_kl_divergences(logits, compute_perturbed_logits(probe)))
        direction = tf.stop_gradient(tape.gradient(divergence, probe))
        joint["perturbed_logits"] = compute_perturbed_logits(_scale_to_radius(direction))
        self._set_network_state(state_after)
        return Outputs(joint, batch.row_counts)

    def compute_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        losses = super().compute_losses(batch, outputs)
        is_refining = tf.cast(self.round_index.value >= _ROUND_COUNT - _REFINEMENT_ROUND_COUNT, tf.float32)
        for name in ("source_task", "source_consistency", "domain"):
            losses[name] *= 1 - is_refining
        losses["teacher"] *= is_refining
        return losses

    def compute_adaptation_losses(self, batch: Batch, outputs: Outputs) -> LossDict:
        config, logits = self.config, outputs.target["logits"]
        teacher_logits = tf.stop_gradient(self.teacher(batch.target.windows, training=True)["logits"])
        losses = {
            f"{side}_consistency": config.consistency_weight
            * tf.reduce_mean(
                compute_kl_divergences(tf.stop_gradient(part["logits"]), part["perturbed_logits"])
            )
            for side, part in (("source", outputs.source), ("target", outputs.target))
        }
        return losses | {
            "domain": self.compute_confusion_loss(outputs),
            "entropy": config.entropy_weight * tf.reduce_mean(compute_entropies(logits)),
            # The paper gives the teacher and the target's virtual adversarial loss the same weight.
            "teacher": config.consistency_weight
            * tf.reduce_mean(compute_kl_divergences(teacher_logits, logits)),
        }

    def _get_network_state(self) -> list[tf.Tensor]:
        return [tf.identity(variable.value) for variable in self.network.non_trainable_variables]

    def _set_network_state(self, values: list[tf.Tensor]) -> None:
        for variable, value in zip(self.network.non_trainable_variables, values, strict=True):
            variable.assign(value)


def _scale_to_radius(directions: tf.Tensor) -> tf.Tensor:
    # Dividing by the maximum keeps the squares of a tiny gradient from underflowing.
    directions /= tf.reduce_max(tf.abs(directions), (1, 2), keepdims=True) + 1e-30
    return _RADIUS * tf.math.l2_normalize(directions, (1, 2))
