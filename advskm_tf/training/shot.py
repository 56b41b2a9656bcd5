"""Source-free adaptation of a network: SHOT (Liang, Hu and Feng, ICML 2020), equations 3 to 7.

It works on the inference model, so it needs no method code, and serves every method.
"""

import numpy as np

from advskm_tf.backend import keras, tf
from advskm_tf.classifier import MemberOutputs
from advskm_tf.data.types import Windows
from advskm_tf.training.device import use_device
from advskm_tf.training.inference_model import InferenceModel, iterate_layers
from advskm_tf.utils.arrays import compute_softmax, sample_indices
from advskm_tf.utils.errors import UserError

_ROUND_COUNT, _STEPS_PER_ROUND = 6, 20
_BATCH_SIZE, _MAX_SAMPLES_PER_BATCH = 64, 2**18
_MAX_WINDOW_COUNT = 2048
_LEARNING_RATE = 1e-3
_PSEUDO_LABEL_WEIGHT = 0.3
# Lets the normalisation statistics follow so short a run.
_MOMENTUM = 0.9


def adapt_network(
    content: bytes,
    target: np.ndarray,
    labeled: Windows | None,
    class_count: int,
    seed: int,
    use_target: bool = True,
) -> InferenceModel:
    """Train a copy of a network's backbone on the target, with its classifier frozen.

    Parameters
    ----------
    content : bytes
        The result of `InferenceModel.to_bytes`.
    target : ndarray of shape (window, time, channel)
    labeled : Windows or None
        They add a cross-entropy term.
    class_count : int
        Classes beyond the network's get new, trainable outputs.
    seed : int
    use_target : bool
        False leaves only the labelled term, which is fine-tuning.

    Returns
    -------
    InferenceModel
    """
    model = InferenceModel.from_bytes(content)
    rng, target = np.random.default_rng(seed), target[sample_indices(len(target), _MAX_WINDOW_COUNT)]
    members = []
    with use_device():
        for member in model.members:
            member, variables = _prepare_member(member, class_count)
            _train_member(member, variables, target, labeled, rng, use_target)
            members.append(member)
        return InferenceModel.from_members(members, model.max_batch_size)


def compute_pseudo_labels(outputs: MemberOutputs) -> np.ndarray:
    """Return the nearest class centroid by cosine, from soft assignments and then from hard ones."""
    features = np.column_stack([outputs["features"], np.ones(len(outputs["features"]))])
    features /= np.linalg.norm(features, axis=1, keepdims=True)
    weights = compute_softmax(outputs["logits"])
    for _ in range(2):
        centroids = weights.T @ features
        labels = (features @ centroids.T / (np.linalg.norm(centroids, axis=1) + 1e-12)).argmax(1)
        weights = np.eye(weights.shape[1])[labels]
    return labels


def _prepare_member(member: keras.Model, class_count: int) -> tuple[keras.Model, list[keras.Variable]]:
    """Return the member with only its features and `class_count` logits, and the variables to train."""
    features, logits = member.output["features"], member.output["logits"]
    variables = list(keras.Model(member.input, features).trainable_variables)
    if new_count := class_count - logits.shape[1]:
        head = keras.layers.Dense(new_count, kernel_initializer="zeros", name=f"classes_to_{class_count}")
        logits = keras.layers.Concatenate(name=f"logits_{class_count}")([logits, head(features)])
        variables += head.trainable_variables
    member = keras.Model(member.input, {"features": features, "logits": logits}, name=member.name)
    for layer in iterate_layers(member):
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = _MOMENTUM
    return member, variables


def _train_member(
    member: keras.Model,
    variables: list[keras.Variable],
    target: np.ndarray,
    labeled: Windows | None,
    rng: np.random.Generator,
    use_target: bool,
) -> None:
    optimizer = keras.optimizers.Adam(_LEARNING_RATE)
    optimizer.build(variables)
    size = int(np.clip(_MAX_SAMPLES_PER_BATCH // target.shape[1], 8, _BATCH_SIZE))
    labeled = labeled or Windows(target[:0], np.empty(0, np.int32))

    def run_step(windows: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            log_probs = tf.nn.log_softmax(member(windows, training=True)["logits"])
            cross_entropy = -tf.gather(log_probs, labels, batch_dims=1)
            loss = tf.reduce_mean(cross_entropy[size:]) if len(labeled) else 0.0
            if use_target:
                probabilities = tf.exp(log_probs[:size])
                entropy = -tf.reduce_mean(tf.reduce_sum(probabilities * log_probs[:size], 1))
                mean = tf.reduce_mean(probabilities, 0)
                loss += entropy + tf.reduce_sum(mean * tf.math.log(mean + 1e-6))
                loss += _PSEUDO_LABEL_WEIGHT * tf.reduce_mean(cross_entropy[:size])
        # A variable that only serves another output, such as vrada's decoder, has no gradient.
        pairs = zip(tape.gradient(loss, variables), variables, strict=True)
        optimizer.apply_gradients([pair for pair in pairs if pair[0] is not None])
        return loss

    labeled_size = min(len(labeled), size)
    signature = (
        tf.TensorSpec((size + labeled_size, *target.shape[1:])),
        tf.TensorSpec(size + labeled_size, tf.int32),
    )
    step_function = tf.function(run_step, autograph=False).get_concrete_function(*signature)
    scorer = InferenceModel.from_members([member])
    for _ in range(_ROUND_COUNT):
        unlabeled = Windows(target, np.zeros(len(target), np.int32))
        if use_target:
            unlabeled = Windows(target, compute_pseudo_labels(scorer.compute_outputs(target)[0]))
        for _ in range(_STEPS_PER_ROUND):
            parts = (
                unlabeled[rng.integers(len(target), size=size)],
                labeled[rng.permutation(len(labeled))[:size]],
            )
            batch = Windows.concatenate(parts)
            if not np.isfinite(step_function(tf.constant(batch.x), tf.constant(batch.y, tf.int32))):
                raise UserError(
                    "adaptation diverged (NaN or infinity); look for extreme values in the target"
                )
