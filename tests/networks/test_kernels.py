"""The learned kernels against NumPy, their bound, and the public layer's serialisation."""

import numpy as np
import pytest

from advskm_tf import SpectralMMD
from advskm_tf.backend import keras, tf

RNG = np.random.default_rng(0)
SOURCE, TARGET = RNG.normal(size=(9, 6)).astype("f"), RNG.normal(2, size=(7, 6)).astype("f")


def build_model(**options):
    source, target = keras.Input((6,)), keras.Input((6,))
    return keras.Model([source, target], SpectralMMD(width=8, seed=3, **options)(source, target))


def randomize_weights(model):
    rng = np.random.default_rng(1)
    model.set_weights([rng.normal(size=weight.shape) for weight in model.weights])
    return model


@pytest.mark.parametrize("bounded", [False, True])
def test_the_kernel_equals_its_formula(bounded):
    model = randomize_weights(build_model(bounded=bounded))
    weights, h = iter(model.get_weights()), np.vstack([SOURCE, TARGET])
    for _ in range(2):
        z = h @ next(weights)
        z = (z - z.mean(0)) / np.sqrt(z.var(0) + 1e-3) * (1 if bounded else next(weights)) + next(weights)
        first, second, linear = np.split(z, 3, 1)
        h = np.hstack([(np.cos(first) + np.cos(second)) / np.sqrt(2), np.maximum(linear, 0)])
        h /= np.sqrt(h.shape[1]) if bounded else 1
    h /= np.linalg.norm(h, axis=1, keepdims=True) if bounded else 1
    expected = np.sum((h[:9].mean(0) - h[9:].mean(0)) ** 2)
    assert float(model([SOURCE, TARGET])) == pytest.approx(expected, rel=1e-4)


def record_ascents(model, learning_rate, count):
    optimizer = keras.optimizers.Adam(learning_rate)
    optimizer.build(model.trainable_weights)

    def ascend(*_):
        with tf.GradientTape() as tape:
            negated_mmd = -model([SOURCE, TARGET])
        optimizer.apply(tape.gradient(negated_mmd, model.trainable_weights), model.trainable_weights)
        return -negated_mmd

    return tf.function(
        lambda: tf.scan(ascend, tf.zeros(count), 0.0, parallel_iterations=1), autograph=False
    )()


@pytest.mark.parametrize("learning_rate", [0.01, 1.0])
def test_the_default_mmd_stays_within_its_bound_under_ascents(learning_rate):
    values = record_ascents(build_model(), learning_rate, 3000).numpy()
    assert values.min() >= 0
    assert values[0] < values.max() <= 4 + 1e-5  # The tolerance is for float32 rounding.


def test_the_authors_mmd_exceeds_that_bound():
    assert record_ascents(build_model(bounded=False), 0.01, 3000)[-1] > 100


@pytest.mark.parametrize("bounded", [False, True])
def test_a_saved_layer_keeps_its_kernel(tmp_path, bounded):
    model = randomize_weights(build_model(bounded=bounded))
    model.save(tmp_path / "mmd.keras")
    model.save_weights(tmp_path / "mmd.weights.h5")
    other_kernel = build_model(bounded=not bounded)
    other_kernel.load_weights(tmp_path / "mmd.weights.h5")
    for loaded in (keras.saving.load_model(tmp_path / "mmd.keras"), other_kernel):
        assert float(loaded([SOURCE, TARGET])) == float(model([SOURCE, TARGET])) > 0
        assert len(loaded.trainable_weights) == len(model.trainable_weights)
