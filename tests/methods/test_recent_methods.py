"""The parts of the recent methods, against their papers' formulas written as loops."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from scipy.stats import entropy

from advskm_tf.backend import keras, tf
from advskm_tf.methods import acon, cotmix, dsan, raincoat
from advskm_tf.networks import fourier
from advskm_tf.networks.factory import LayerFactory
from advskm_tf.training.trainer import Trainer


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


@pytest.fixture
def create_member(create_config, task):
    """Return a function that returns a method and its first batch, of eight source and four target rows."""

    def create_method(method, progress=0.5, **settings):
        trainer = Trainer(create_config(method=method, **settings), task)
        batches, seed = trainer.loader.get_batches(0, 1), tf.constant([1, 2], tf.int64)
        return trainer.ensemble.members[0], trainer.loader.unstack_batch(
            batches, (0, 0), tf.constant(progress), seed
        )

    return create_method


def test_the_local_mmd_is_the_mean_weighted_mmd_of_the_shared_classes():
    source, target, logits = draw_normal(7, 3), draw_normal(5, 3, seed=1), draw_normal(5, 4, seed=2)
    labels = np.array([0, 0, 1, 1, 1, 2, 2])
    logits[:, 1] -= 9  # Class 1 is never predicted, and class 3 has no label.
    logits[[0, 1, 2], [0, 2, 3]] += 9
    distances = cdist(*[np.vstack([source, target])] * 2, "sqeuclidean")
    gram = sum(np.exp(-distances / (distances.sum() / (12 * 11) * 2.0**power)) for power in range(-2, 3))
    expected = []
    for label in (0, 2):
        u, v = (weights / weights.sum() for weights in (labels == label, softmax(logits, 1)[:, label]))
        expected.append(u @ gram[:7, :7] @ u + v @ gram[7:, 7:] @ v - 2 * u @ gram[:7, 7:] @ v)
    assert float(dsan.compute_local_mmd(source, labels, target, logits)) == pytest.approx(
        np.mean(expected), rel=1e-4
    )


def test_the_sinkhorn_cost_equals_two_updates_of_the_potentials():
    source, target = draw_normal(6, 3) / 20, draw_normal(4, 3, seed=1) / 20
    cost, u, v = cdist(source, target, "sqeuclidean"), np.zeros(6), np.zeros(4)
    for _ in range(2):
        u += 1e-3 * (np.log(1 / 6) - logsumexp((u[:, None] + v - cost) / 1e-3, 1))
        v += 1e-3 * (np.log(1 / 4) - logsumexp((u[:, None] + v - cost) / 1e-3, 0))
    expected = np.sum(np.exp((u[:, None] + v - cost) / 1e-3) * cost)
    assert float(raincoat.compute_sinkhorn_cost(source, target)) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("labels", [[0, 1, 0, 2], [0, 1, 2, 3]])
def test_the_contrastive_loss_averages_over_each_anchors_positives(labels):
    views, expected = draw_normal(8, 3), []
    for anchor in range(8):
        others = [row for row in range(8) if row != anchor]
        log_probs = np.log(softmax(np.float64(views[others] @ views[anchor]) / 0.2))
        expected.append(-log_probs[[labels[row % 4] == labels[anchor % 4] for row in others]].mean())
    assert float(cotmix.compute_contrastive_loss(views, labels)) == pytest.approx(np.mean(expected), rel=1e-4)


@pytest.mark.parametrize(("length", "shifts"), [(1, [0]), (4, range(-2, 2)), (99, range(10))])
def test_mixing_adds_a_circular_moving_average(length, shifts):
    dominant, other = draw_normal(3, 10, 2), draw_normal(2, 10, 2, seed=1)
    average = np.mean([np.roll(other[[0, 1, 0]], -shift, 1) for shift in shifts], 0)
    np.testing.assert_allclose(
        cotmix.mix_windows(dominant, other, 0.8, length), 0.8 * dominant + 0.2 * average, atol=1e-6
    )


@pytest.mark.parametrize(("period", "mode_count"), [(10, 6), (4, 3), (7, 2)])
def test_the_fourier_layer_equals_a_complex_product_of_numpys_transform(period, mode_count):
    x, factory = draw_normal(5, 10, 3), LayerFactory()
    spectrum = fourier.add_fourier_layer(windows := keras.Input((10, 3)), factory, period, mode_count)
    amplitude, phase = keras.Model(windows, [spectrum.compute_amplitude(), spectrum.compute_phase()])(x)
    real, imaginary = (
        factory.named_layers[f"mixing_{name}"].kernel.numpy() for name in ("real", "imaginary")
    )
    periods = np.pad(x, ((0, 0), (0, -10 % period), (0, 0))).reshape(5, -1, period, 3)
    coefficients = np.fft.rfft(periods, axis=2, norm="ortho")[:, :, :mode_count]
    expected = np.einsum("bpmi,mio->bpmo", coefficients, real + 1j * imaginary)
    np.testing.assert_allclose(np.array(amplitude) * np.exp(1j * np.array(phase)), expected, atol=1e-5)


@pytest.mark.parametrize("length", [8, 9])
def test_the_inverse_basis_restores_the_signal(length):
    product = fourier.create_fourier_basis(length, 5) @ fourier.create_inverse_fourier_basis(length, 5).T
    np.testing.assert_allclose(product, np.eye(length), atol=1e-6)


def test_pooling_intervals_overlap_where_the_widths_do_not_divide():
    np.testing.assert_allclose(
        np.array([1.0, 2, 4, 8, 16]) @ acon.create_pooling_matrix(5, 3), [1.5, 14 / 3, 12]
    )


def test_cdan_weighs_rows_by_confidence_and_swaps_the_domain_labels(create_member):
    member, batch = create_member("cdan")
    outputs = member.compute_outputs(batch)
    probabilities = softmax(outputs.joint["logits"], 1)
    inputs = [np.outer(*pair).ravel() for pair in zip(probabilities, outputs.joint["features"], strict=True)]
    is_source = 1 / (1 + np.exp(-member.discriminator(np.array(inputs)).numpy()[:, 0]))
    weights = 1 + np.exp(-entropy(probabilities, axis=1))

    def compute_loss(source_probabilities, target_probabilities):
        sides = ((source_probabilities[:8], weights[:8]), (target_probabilities[8:], weights[8:]))
        return np.mean([np.average(-np.log(values), weights=side_weights) for values, side_weights in sides])

    objective = member.get_parameter_groups()[0].objective(batch, outputs)
    assert -float(objective) == pytest.approx(compute_loss(is_source, 1 - is_source), rel=1e-4)
    domain_loss = member.compute_adaptation_losses(batch, outputs)["domain"]
    assert float(domain_loss) == pytest.approx(compute_loss(1 - is_source, is_source), rel=1e-4)


def test_acon_teaches_the_temporal_branch_on_the_source_and_the_other_on_the_target(create_member):
    member, batch = create_member("acon")
    outputs = member.compute_outputs(batch)
    temporal, frequency = (softmax(outputs.joint[name], 1) for name in ("logits", "frequency_logits"))
    losses = member.compute_adaptation_losses(batch, outputs)
    expected = entropy(frequency[:8], temporal[:8], axis=1), entropy(temporal[8:], frequency[8:], axis=1)
    actual = [float(losses[f"{side}_consistency"]) for side in ("source", "target")]
    assert actual == pytest.approx([values.mean() / 3 for values in expected], rel=1e-4)


def test_each_side_is_normalised_by_its_own_statistics(create_member):
    member, batch = create_member("dsan")
    scaled = batch._replace(target=batch.target._replace(windows=10 * batch.target.windows))
    np.testing.assert_allclose(
        *(member.compute_outputs(b).joint["logits"] for b in (batch, scaled)), atol=0.02
    )


def test_dirt_ts_perturbation_is_adversarial_and_leaves_no_trace_in_the_state(create_member):
    (member, batch), (reference, _) = create_member("dirt_t", model="cnn"), create_member("dsan", model="cnn")
    member.compute_outputs(batch), reference.compute_outputs(batch)
    np.testing.assert_equal(*([v.numpy() for v in m.network.variables] for m in (member, reference)))

    member, batch = create_member("dirt_t")
    joint = member.compute_outputs(batch).joint
    noise = draw_normal(12, 12, 2)
    noisy = batch.concatenate_parts("windows") + 3.5 * noise / np.linalg.norm(
        noise, axis=(1, 2), keepdims=True
    )
    adversarial, random = (
        entropy(softmax(joint["logits"], 1), softmax(logits, 1), axis=1).mean()
        for logits in (joint["perturbed_logits"], member.run_network([noisy[:8], noisy[8:]])["logits"])
    )
    assert adversarial > 1.2 * random


def test_dirt_t_ends_on_the_target_alone_with_a_teacher_from_the_start_of_the_round(create_member):
    member, batch = create_member("dirt_t")
    student, teacher = (network.trainable_variables[0] for network in (member.network, member.teacher))
    for progress, is_copied in ((0.81, True), (0.84, False), (0.86, True)):
        student.assign(student + 0.01)
        member.on_step_begin(batch := batch._replace(progress=tf.constant(progress)))
        assert np.array_equal(student, teacher) == is_copied
    losses = member.compute_losses(batch, member.compute_outputs(batch))
    assert [float(losses[name]) for name in ("source_task", "source_consistency", "domain")] == [0, 0, 0]


@pytest.mark.parametrize("method", ["raincoat", "acon", "dsan", "dirt_t"])
def test_constant_windows_do_not_make_training_diverge(create_config, task, method):
    task.target[:] = 0
    trainer = Trainer(create_config(method=method, steps=2), task).fit()
    assert np.isfinite(trainer.model.predict_probabilities(task.target)).all()
