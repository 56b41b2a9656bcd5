"""Every fast path against stock Keras layers, and the networks against their published sizes."""

from functools import partial

import numpy as np
import pytest

from advskm_tf import registry
from advskm_tf.backend import keras, tf
from advskm_tf.networks import fast_layers, winograd
from advskm_tf.networks.factory import STOCK_POLICY, ComputePolicy, LayerFactory

POLICIES = {
    "cpu float32": ComputePolicy("float32", "cpu"),
    "cpu bfloat16": ComputePolicy("bfloat16", "cpu"),
    "gpu float32": ComputePolicy("float32", "gpu"),
    "gpu bfloat16": ComputePolicy("bfloat16", "gpu"),
}
# Where bfloat16 is emulated, TensorFlow's own convolution has an error above 1%.
TOLERANCES = [("float32", 1e-5), ("bfloat16", 0.025)]


def sample_normal(*shape, seed=0):
    return tf.constant(np.random.default_rng(seed).normal(size=shape), tf.float32)


def compute_relative_error(actual, expected):
    actual, expected = (
        np.concatenate([np.ravel(tf.cast(tensor, tf.float32)) for tensor in tensors])
        for tensors in (actual, expected)
    )
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compute_outputs_and_gradients(function, x, weights, use_xla=False):
    @tf.function(jit_compile=use_xla, autograph=False)
    def run_function(x):
        with tf.GradientTape() as tape:
            tape.watch([x, *weights])
            y = tf.cast(function(x), tf.float32)
            loss = tf.reduce_sum(y * sample_normal(*y.shape, seed=1))
        return y, *tape.gradient(loss, [x, *weights])

    return run_function.get_concrete_function(x)(x)


def build_backbone(name, policy, length=21, channel_count=3):
    x = keras.Input((length, channel_count))
    return keras.Model(
        x, registry.import_object(registry.MODELS[name])(x, LayerFactory(policy=policy)).features
    )


@pytest.mark.parametrize(("width", "length"), [(3, 16), (3, 1), (5, 16), (5, 2), (5, 31)])
@pytest.mark.parametrize(("precision", "tolerance"), TOLERANCES)
def test_winograd_equals_the_stock_convolution(width, length, precision, tolerance):
    x, kernel = sample_normal(3, length, 7), tf.Variable(sample_normal(width, 7, 5))
    expected = compute_outputs_and_gradients(lambda x: tf.nn.conv1d(x, kernel, 1, "SAME"), x, [kernel])
    actual = compute_outputs_and_gradients(
        lambda x: winograd.apply_convolution(tf.cast(x, precision), kernel + 0), x, [kernel]
    )
    for actual_value, expected_value in zip(actual, expected, strict=True):
        assert compute_relative_error([actual_value], [expected_value]) < tolerance


@pytest.mark.parametrize(
    ("name", "policy_name"),
    [("fcn", policy_name) for policy_name in POLICIES]
    + [
        (name, policy_name)
        for name in ("resnet", "inceptiontime", "fcn_small")
        for policy_name in list(POLICIES)[:2]
    ],
)
def test_a_fast_backbone_trains_as_the_stock_one_does(name, policy_name, monkeypatch):
    if name == "fcn":
        monkeypatch.setattr(fast_layers, "_MIN_PRODUCTS", 0)
    x = sample_normal(8, 21, 3)
    stock, fast = build_backbone(name, STOCK_POLICY), build_backbone(name, POLICIES[policy_name])
    expected, actual = (
        compute_outputs_and_gradients(
            lambda x, m=model: m(x, training=True), x, [v.value for v in model.trainable_variables], use_xla
        )
        for model, use_xla in ((stock, False), (fast, policy_name.startswith("gpu")))
    )
    # In bfloat16 some ReLU inputs change sign, which switches their whole terms of the gradient on or off.
    forward_tolerance, backward_tolerance = (1e-4, 1e-3) if policy_name.endswith("float32") else (0.02, 0.35)
    assert compute_relative_error(actual[:1], expected[:1]) < forward_tolerance
    assert compute_relative_error(actual[1:], expected[1:]) < backward_tolerance
    assert [v.dtype for v in fast.weights] == ["float32"] * len(stock.weights)
    for actual_value, expected_value in zip(
        fast.non_trainable_weights, stock.non_trainable_weights, strict=True
    ):
        np.testing.assert_allclose(actual_value, expected_value, atol=forward_tolerance)


@pytest.mark.parametrize("length", [1, 2, 3, 8, 9, 40, 45])
@pytest.mark.parametrize(("width", "stride"), [(8, 4), (5, 2), (3, 2), (40, 1), (20, 10), (13, 7)])
@pytest.mark.parametrize(("precision", "tolerance"), TOLERANCES)
def test_a_fast_convolution_accepts_any_length(length, width, stride, precision, tolerance):
    x = sample_normal(8, length, 3)
    layer = fast_layers.Conv1D(
        64, width, stride, "same", use_bias=False, precision=precision, cpu_kernels=True
    )
    layer.build(x.shape)
    expected = compute_outputs_and_gradients(
        lambda x: tf.nn.conv1d(x, layer.kernel, stride, "SAME"), x, [layer.kernel.value]
    )
    actual = compute_outputs_and_gradients(lambda x: layer(x, training=True), x, [layer.kernel.value])
    for actual_value, expected_value in zip(actual, expected, strict=True):
        assert compute_relative_error([actual_value], [expected_value]) < tolerance


@pytest.mark.parametrize(("length", "width", "stride"), [(9, 8, 1), (16, 5, 2), (15, 3, 2), (9, 8, 4)])
def test_the_matmul_gradient_equals_the_stock_one(length, width, stride):
    x, kernel = sample_normal(3, length, 7), tf.Variable(sample_normal(width, 7, 5))
    expected, actual = (
        compute_outputs_and_gradients(lambda x, f=function: f(x, kernel + 0, stride), x, [kernel])
        for function in (partial(tf.nn.conv1d, padding="SAME"), fast_layers._convolve_with_matmul_gradient)
    )
    assert compute_relative_error(actual, expected) < 1e-5


@pytest.mark.parametrize("name", registry.MODELS)
def test_weights_transfer_between_policies_and_inference_is_float32(name):
    fast, stock = build_backbone(name, POLICIES["cpu bfloat16"]), build_backbone(name, STOCK_POLICY)
    fast.set_weights([weight + 0.01 * index for index, weight in enumerate(fast.get_weights())])
    stock.set_weights(fast.get_weights())
    np.testing.assert_allclose(fast(sample_normal(2, 21, 3)), stock(sample_normal(2, 21, 3)), rtol=1e-5)


def test_normalization_statistics_are_updated_only_in_training():
    model = build_backbone("fcn_small", POLICIES["cpu float32"])
    mean = model.non_trainable_weights[0]
    model(sample_normal(4, 21, 3) + 1)
    assert not mean.numpy().any()
    model(sample_normal(4, 21, 3) + 1, training=True)
    assert mean.numpy().all()


def test_the_fcn_has_the_published_kernel_shapes():
    kernels = [
        w.shape for w in build_backbone("fcn", STOCK_POLICY, channel_count=9).weights if w.name == "kernel"
    ]
    assert kernels == [(8, 9, 128), (5, 128, 256), (3, 256, 128)]


@pytest.mark.parametrize(("width", "stride"), [(2, 1), (3, 1), (2, 2)])
def test_gpu_max_pooling_equals_the_stock_layer(width, stride):
    # Rounding creates ties, where the gradient goes to the first maximum.
    x = tf.round(sample_normal(4, 9, 3)) - 5
    expected, actual = (
        compute_outputs_and_gradients(layers.MaxPooling1D(width, stride, padding="same"), x, [])
        for layers in (keras.layers, fast_layers)
    )
    for actual_value, expected_value in zip(actual, expected, strict=True):
        np.testing.assert_allclose(actual_value, expected_value, atol=1e-6)
