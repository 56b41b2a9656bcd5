"""The baseline: an unoptimised implementation of AdvSKM.

It uses stock Keras layers, float32 and `tf.function` without XLA, and reruns the backbone for every ascent.
"""

from collections.abc import Callable

from advskm_tf.backend import keras, tf
from benchmarks.measuring import time_calls


def _build_kernel_network() -> keras.Model:
    def project_features(x: tf.Tensor, units: int) -> tf.Tensor:
        return keras.layers.BatchNormalization()(keras.layers.Dense(units)(x))

    x = features = keras.Input((128,))
    for units in (128, 64):
        cosines = keras.ops.cos(project_features(x, units)) + keras.ops.cos(project_features(x, units))
        x = keras.ops.concatenate([cosines * 0.5**0.5, keras.ops.relu(project_features(x, units))], 1)
    return keras.Model(features, x)


def build_plain_step(
    batch_size: int = 128, window_length: int = 128, channel_count: int = 9, ascent_count: int = 3
) -> Callable[[], float]:
    """Return a function that runs one update on random data, and blocks until it is complete."""
    backbone = keras.Sequential([keras.Input((window_length, channel_count))])
    for filters, width in ((128, 8), (256, 5), (128, 3)):
        backbone.add(keras.layers.Conv1D(filters, width, padding="same", use_bias=False))
        backbone.add(keras.layers.BatchNormalization())
        backbone.add(keras.layers.ReLU())
    backbone.add(keras.layers.GlobalAveragePooling1D())
    head = keras.Sequential([keras.Input((128,)), keras.layers.Dense(6)])
    kernel = _build_kernel_network()
    network_optimizer, kernel_optimizer = keras.optimizers.Adam(1e-4), keras.optimizers.Adam(1e-4)
    network_variables = backbone.trainable_variables + head.trainable_variables
    network_optimizer.build(network_variables)
    kernel_optimizer.build(kernel.trainable_variables)
    source_count = batch_size // 2

    def compute_mmd(features: tf.Tensor) -> tf.Tensor:
        mapped = kernel(features, training=True)
        return tf.reduce_sum(
            tf.square(tf.reduce_mean(mapped[:source_count], 0) - tf.reduce_mean(mapped[source_count:], 0))
        )

    @tf.function
    def run_step(x: tf.Tensor, y: tf.Tensor) -> tf.Tensor:
        for _ in range(ascent_count):
            with tf.GradientTape() as tape:
                negated_mmd = -compute_mmd(backbone(x, training=True))
            kernel_optimizer.apply(
                tape.gradient(negated_mmd, kernel.trainable_variables), kernel.trainable_variables
            )
        with tf.GradientTape() as tape:
            features = backbone(x, training=True)
            task_loss = keras.losses.sparse_categorical_crossentropy(
                y, head(features[:source_count]), from_logits=True
            )
            loss = tf.reduce_mean(task_loss) + compute_mmd(features)
        network_optimizer.apply(tape.gradient(loss, network_variables), network_variables)
        return loss

    x, y = tf.random.normal((batch_size, window_length, channel_count)), tf.range(source_count) % 6
    return lambda: float(run_step(x, y))


if __name__ == "__main__":
    # The output has the format of `main.py --time_training`.
    for number, seconds in enumerate(time_calls({"plain": build_plain_step()}, round_count=15)["plain"], 1):
        print(f"{number},{seconds}")
