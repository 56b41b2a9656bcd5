import tracemalloc

import numpy as np
import pytest

from advskm_tf.data.types import Windows
from advskm_tf.plus.fitting import adapt_model, build_unadapted_model
from advskm_tf.plus.keras_model import build_keras_model
from advskm_tf.plus.model import PlusModel
from advskm_tf.plus.source_statistics import SourceStatistics
from advskm_tf.utils.errors import UserError
from tests.signals import simulate_windows


def fit_source(windows, sensors=(), class_count=3):
    return SourceStatistics.fit([windows], class_count, sensors, seed=0)


def compute_recalls(model, windows):
    predictions = model.predict_probabilities(windows.x).argmax(1)
    return np.array([np.mean(predictions[windows.y == label] == label) for label in np.unique(windows.y)])


def simulate_amplitudes(counts, seed, gain=1.0):
    """Return noise whose classes differ only in amplitude, so that a gain confuses them."""
    y = np.repeat(np.arange(3, dtype=np.int32), counts)
    noise = np.random.default_rng(seed).normal(size=(len(y), 64, 2))
    return Windows((gain * 3.0 ** y[:, None, None] * noise).astype(np.float32), y)


@pytest.fixture(scope="module")
def amplitude_source():
    return fit_source(simulate_amplitudes(40, 0))


def test_adaptation_undoes_a_gain_that_confuses_the_classes(amplitude_source):
    target, test = simulate_amplitudes(40, 1, gain=3), simulate_amplitudes(40, 2, gain=3)
    assert compute_recalls(build_unadapted_model(amplitude_source), test).mean() < 0.5
    assert compute_recalls(adapt_model(amplitude_source, target.x)[0], test).mean() > 0.95


@pytest.mark.parametrize("counts", [(90, 5, 5), (5, 5, 90), (40, 40, 0), (0, 0, 40), (5, 5, 6), (0, 1, 0)])
def test_another_class_prior_is_not_mistaken_for_a_shift(amplitude_source, counts):
    model, *_ = adapt_model(amplitude_source, simulate_amplitudes(counts, 1).x)
    test = simulate_amplitudes(40 * np.sign(counts), 2)
    assert compute_recalls(model, test).min() > 0.9


def test_a_large_offset_in_a_channel_that_carries_the_classes_is_removed():
    def simulate_levels(seed, offset):
        y = np.arange(90, dtype=np.int32) % 3
        return Windows(
            np.float32(np.random.default_rng(seed).normal(size=(90, 32, 1)) + (y + offset)[:, None, None]), y
        )

    target = simulate_levels(1, 100)
    model, evidence, _ = adapt_model(fit_source(simulate_levels(0, 0)), target.x)
    assert compute_recalls(model, target).mean() > 0.9
    assert evidence.level_excess[0] > 50


def test_labels_correct_swapped_classes_and_add_a_class():
    target = simulate_windows((30, 30, 30, 30), seed=1)
    target = Windows(target.x, np.int32([1, 0, 2, 4])[target.y])
    model, *_ = adapt_model(fit_source(simulate_windows()), target.x, target[::15])
    assert compute_recalls(model, target).min() > 0.9
    assert model.predict_probabilities(target.x)[:, 3].max() < 1e-9


def test_a_class_that_the_sources_lack_is_never_predicted():
    source = fit_source(simulate_windows((30, 0, 30)), class_count=4)
    predictions = adapt_model(source, simulate_windows(seed=1).x)[0].predict_probabilities(
        simulate_windows().x
    )
    assert set(predictions.argmax(1).tolist()) == {0, 2}


def test_the_stored_model_predicts_and_adapts_identically():
    source, target = fit_source(simulate_windows(), ((0, 1, 2),)), simulate_windows(seed=1, gain=2).x
    restored = PlusModel.from_bytes(build_unadapted_model(source).to_bytes())
    expected, actual = (adapt_model(statistics, target)[0] for statistics in (source, restored.source))
    np.testing.assert_allclose(actual.compute_features(target), expected.compute_features(target), atol=1e-4)


def test_the_stored_size_does_not_depend_on_the_number_of_source_windows():
    sizes = {len(build_unadapted_model(fit_source(simulate_windows((n, n, n)))).to_bytes()) for n in (5, 200)}
    assert len(sizes) == 1


@pytest.mark.parametrize(
    ("length", "channel_count", "sensors", "padding"),
    [(1, 2, (), 0), (7, 1, (), 0), (50, 7, ((0, 1, 2), (6, 4, 5)), 20), (700, 1, (), 0), (16, 70, (), 0)],
)
def test_keras_layers_compute_what_numpy_does(length, channel_count, sensors, padding):
    windows = simulate_windows((6, 6, 6), length=length, channel_count=channel_count)
    x = np.pad(windows.x, ((0, 0), (0, padding), (0, 0)))
    model = adapt_model(fit_source(Windows(x, windows.y), sensors), 1.5 * x)[0]
    assert model.source.calibration.is_padded == bool(padding)
    expected = model.compute_outputs(x)[0]["logits"]
    np.testing.assert_allclose(
        build_keras_model(model)(x)["logits"], expected, atol=2e-3 * np.abs(expected).max()
    )


def test_memory_is_linear_in_the_channels():
    peaks = []
    for channel_count in (200, 800):
        windows = simulate_windows((10, 10, 10), length=16, channel_count=channel_count)
        tracemalloc.start()
        adapt_model(fit_source(windows), windows.x)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 4 * peaks[0]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overflow_is_reported(amplitude_source):
    with pytest.raises(UserError, match="too large"):
        adapt_model(amplitude_source, simulate_amplitudes(10, 1, gain=1e30).x)


@pytest.mark.parametrize("view", ["envelope", "waveform"])
def test_classes_that_differ_only_in_modulation_or_timing_are_learned(view):
    def simulate_domain(seed):
        rng, y, time = np.random.default_rng(seed), np.arange(120, dtype=np.int32) % 3, np.arange(256)
        noise = rng.normal(size=(120, 256))
        if view == "envelope":
            x = noise * (1 + np.sin(time * (0.1 + 0.1 * y[:, None]) + rng.uniform(0, 7, (120, 1))))
        else:
            x = noise + 3 * np.exp(-(((time - 98 - 30 * y[:, None]) / 6) ** 2))
        return Windows(np.float32(x[..., None]), y)

    source, target = fit_source(simulate_domain(0)), simulate_domain(1)
    assert max(source.views, key=lambda name: source.views[name].skill) == view
    assert compute_recalls(adapt_model(source, target.x).model, target).mean() > 0.9
