import numpy as np
import pytest
from scipy import signal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from advskm_tf.plus import discriminants, signals
from advskm_tf.plus.array_ops import NUMPY_OPS
from advskm_tf.plus.augmentation import _build_rotation
from advskm_tf.plus.calibration import DomainCalibration, InputCalibration
from advskm_tf.plus.extraction import extract_views
from advskm_tf.plus.neighbors import NeighborGraph
from advskm_tf.plus.pseudo_labels import balance_classes, select_confident_labels
from tests.signals import simulate_windows

RNG = np.random.default_rng(0)


def test_the_spectrum_is_welchs():
    x = RNG.normal(size=(2, 3, 640)).astype(np.float32)
    _, expected = signal.welch(x, nperseg=256, detrend=False, return_onesided=False)
    np.testing.assert_allclose(signals.compute_power(NUMPY_OPS, x, 256), expected[..., :129], rtol=2e-3)


def test_the_convolution_is_a_dilated_correlation():
    x, kernel = RNG.normal(size=(2, 3, 40)), RNG.normal(size=(5, 3, 4))
    expected = [
        np.einsum("wct,tcf->wf", x[:, :, start : start + 13 : 3], kernel) for start in range(0, 28, 2)
    ]
    np.testing.assert_allclose(NUMPY_OPS.convolve_signals(x, kernel, 3, 2), np.stack(expected, 1))


def test_correlations_stay_within_groups_of_channels():
    x = RNG.normal(size=(2, 20, 30))
    expected = [
        (x[:, i] * x[:, j]).mean(1) for i in range(20) for j in range(i + 1, 20) if i // 10 == j // 10
    ]
    np.testing.assert_allclose(signals.compute_correlations(NUMPY_OPS, x, x), np.stack(expected, 1))


def test_padding_is_removed_by_stretching_the_rest():
    window = np.append(np.arange(1, 6), np.zeros(4)).astype(np.float32)
    np.testing.assert_allclose(
        signals.remove_padding(NUMPY_OPS, window[None, :, None]).ravel(), np.linspace(1, 5, 9)
    )


def test_the_orientation_free_view_ignores_a_rotation_of_the_sensor():
    x = simulate_windows().x + np.float32([0, 3, 9])
    rotation = np.eye(3) + _build_rotation(np.array([[1.0, -2, 0.5]]))[0]
    np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-6)
    calibration = InputCalibration.fit(x, ((0, 1, 2),), RNG)
    original, rotated = (
        extract_views(w, calibration, DomainCalibration.fit(w, calibration)) for w in (x, x @ rotation)
    )
    # The first three features are the level's offset, which is a vector.
    np.testing.assert_allclose(
        original["orientation_free"][:, 3:], rotated["orientation_free"][:, 3:], atol=5e-3
    )
    assert np.abs(original["statistics"] - rotated["statistics"]).max() > 1


def test_a_target_without_active_windows_keeps_the_sources_reference_levels():
    x = simulate_windows().x
    calibration = InputCalibration.fit(x, (), RNG)
    source = DomainCalibration.fit(x, calibration)
    active, resting = (DomainCalibration.fit(gain * x + 2, calibration, source) for gain in (1, 0.01))
    np.testing.assert_array_equal(resting.reference_levels, source.reference_levels)
    assert active.reference_levels.mean() - source.reference_levels.mean() == pytest.approx(
        2 / x.std(), rel=0.05
    )


def test_discriminants_are_scikit_learns_up_to_a_scale():
    y = np.arange(90) % 3
    x = (RNG.normal(size=(90, 5)) @ RNG.normal(size=(5, 5)) + RNG.normal(size=(3, 5))[y]).astype(np.float32)
    means = discriminants.compute_class_means(x, np.eye(3)[y])
    weights = discriminants.fit_discriminants(
        means[None], discriminants.compute_covariance(x - means[y])[None]
    )
    actual = discriminants.compute_logits(x[None], weights)
    expected = LinearDiscriminantAnalysis("lsqr", shrinkage=0.3).fit(x, y).decision_function(x)
    expected -= expected.mean(1, keepdims=True)
    np.testing.assert_allclose(actual / actual.std(), expected / expected.std(), atol=1e-3)


def test_principal_axes_span_the_leading_eigenvectors():
    basis = np.linalg.qr(RNG.normal(size=(200, 200)))[0]
    covariance = (basis * np.where(np.arange(200) < 50, 10, 0.1)) @ basis.T
    axes = discriminants.compute_principal_axes(covariance.astype(np.float32))
    np.testing.assert_allclose(np.linalg.norm(basis[:, :50].T @ axes, axis=1), 1, atol=1e-3)


def test_balancing_reaches_the_expected_prior_only_at_full_strength():
    scores, prior = RNG.normal(size=(300, 3)) + np.array([2, 0, 0]), np.array([0.2, 0.3, 0.5])
    full, partial, none = (
        np.exp(balance_classes(scores, prior, exponent)).mean(0) for exponent in (1, 0.5, 0)
    )
    np.testing.assert_allclose(full, prior, atol=1e-3)
    assert full[0] < partial[0] < none[0]


def test_the_most_confident_windows_of_each_class_are_selected():
    log_probs = np.log([[0.9, 0.1], [0.6, 0.4], [0.45, 0.55], [0.4, 0.6]])
    assert select_confident_labels(log_probs, 0.5).tolist() == [[1, 0], [0, 0], [0, 0], [0, 1]]


@pytest.mark.parametrize("window_count", [60, 2000])
def test_scores_spread_within_clusters_and_not_between_them(window_count):
    clusters = np.arange(window_count) % 2
    points = (RNG.normal(size=(1, window_count, 2)) + 50 * clusters[:, None]).astype(np.float32)
    graph = NeighborGraph(points, np.ones(1), np.ones((window_count, 2)), 0)
    scores = (2 * clusters - 1 + RNG.normal(0, 1.5, window_count))[:, None]
    smoothed = graph.build_smoother(3).smooth_scores(scores)
    assert np.mean((smoothed[:, 0] > 0) == clusters) > 0.93 > np.mean((scores[:, 0] > 0) == clusters)
    assert smoothed[clusters == 1].mean() == pytest.approx(scores[clusters == 1].mean(), abs=1e-3)
