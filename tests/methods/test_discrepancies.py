"""Each discrepancy against its definition in NumPy."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import moment

from advskm_tf.backend import tf
from advskm_tf.methods import discrepancies
from advskm_tf.networks import kernels
from advskm_tf.networks.factory import LayerFactory


def compute_biased_mmd(kernel, source, target):
    return kernel(source, source).mean() + kernel(target, target).mean() - 2 * kernel(source, target).mean()


def compute_gaussian_kernel(u, v):
    sigmas = [1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1, 5, 10, 15, 20, 25, 30, 35, 100, 1e3, 1e4, 1e5, 1e6]
    return sum(np.exp(-cdist(u, v, "sqeuclidean") / (2 * sigma)) for sigma in sigmas)


def compute_third_moment(x):
    x = x - x.mean(0)
    return np.einsum("ni,nj,nk->ijk", x, x, x) / len(x)


FORMULAS = {
    "ddc": lambda source, target: compute_biased_mmd(np.inner, source, target),
    "dan": lambda source, target: compute_biased_mmd(compute_gaussian_kernel, source, target),
    "coral": lambda source, target: np.mean((np.cov(source.T) - np.cov(target.T)) ** 2),
    "cmd": lambda source, target: (
        np.linalg.norm(source.mean(0) - target.mean(0))
        + sum(np.linalg.norm(moment(source, k) - moment(target, k)) for k in (2, 3))
    ),
    "homm": lambda source, target: np.mean(
        (compute_third_moment(source) - compute_third_moment(target)) ** 2
    ),
}


def generate_features(seed):
    rng = np.random.default_rng(seed)
    return rng.gamma(2, size=(9, 16)).astype("f"), rng.gamma(3, size=(13, 16)).astype("f")


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("seed", range(3))
def test_a_discrepancy_equals_its_formula(name, seed):
    source, target = generate_features(seed)
    actual = getattr(discrepancies, f"compute_{name}_loss")(tf.constant(source), tf.constant(target))
    assert float(actual) == pytest.approx(FORMULAS[name](source.astype("d"), target.astype("d")), rel=1e-4)


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("row_count", [1, 9])
def test_identical_batches_have_no_distance_and_a_finite_gradient(name, row_count):
    source, target = (tf.Variable(generate_features(0)[0][:row_count]) for _ in range(2))
    with tf.GradientTape() as tape:
        distance = getattr(discrepancies, f"compute_{name}_loss")(source + 0, target + 0)
    assert abs(float(distance)) <= 1.01e-4
    assert np.isfinite(tape.gradient(distance, source)).all()


@pytest.mark.parametrize("name", ["hybrid_spectral", "smd", "smd2", "mg"])
@pytest.mark.parametrize("bounded", [False, True])
def test_the_loss_of_a_learned_kernel_is_the_mmd_of_its_gram_matrix(name, bounded):
    source, target = generate_features(0)
    kernel = getattr(kernels, f"build_{name}_kernel")(256, bounded, LayerFactory())
    mapped = kernel(np.vstack([source, target])).numpy().astype("d")
    assert mapped.shape[1] == 128
    assert np.allclose(np.linalg.norm(mapped, axis=1), 1) == bounded
    expected = compute_biased_mmd(np.inner, mapped[:9], mapped[9:])
    assert float(kernels.compute_mmd(kernel, source, target)) == pytest.approx(expected, rel=1e-4)
