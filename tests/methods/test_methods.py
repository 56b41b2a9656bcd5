"""Properties of every method and every model."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import rel_entr, softmax

from advskm_tf import registry
from advskm_tf.backend import keras, tf
from advskm_tf.data.run_data import create_training_task, load_run_data
from advskm_tf.data.types import Windows
from advskm_tf.methods.base import Method
from advskm_tf.networks.factory import LayerFactory
from advskm_tf.runs.checkpoints import restore_checkpoint, save_checkpoint
from advskm_tf.training.trainer import Trainer
from tests.method_settings import get_required_settings


def get_first_batch(trainer, progress=0.9):
    batches = trainer.loader.get_batches(0, 1)
    return trainer.loader.unstack_batch(batches, (0, 0), tf.constant(progress), tf.constant([1, 2], tf.int64))


def get_state(trainer):
    return {name: variable.numpy() for name, variable in trainer.named_variables.items()}


@pytest.mark.parametrize("method", registry.NETWORK_METHODS)
def test_a_method_resumes_exactly_ignores_target_labels_and_has_gradients(create_config, method, tmp_path):
    config = create_config(
        method=method, sources="1,3", steps=5, **get_required_settings(method, "1,2,3,4,5")
    )
    data = load_run_data(config, test=False)
    uninterrupted = Trainer(config, create_training_task(config, data))
    initial_state = get_state(uninterrupted)
    assert np.isfinite(uninterrupted.run_steps(1).loss)
    save_checkpoint(tmp_path, 0, get_state(uninterrupted))
    uninterrupted.fit()

    # With the target's labels permuted and merged, it must start and end with the same state.
    def scramble_labels(domains):
        labels = np.random.default_rng(0).permutation(domains.target.y) // 2
        return replace(domains, target=Windows(domains.target.x, labels))

    data = replace(data, training=scramble_labels(data.training), held_out=scramble_labels(data.held_out))
    resumed = Trainer(config, create_training_task(config, data))
    np.testing.assert_equal(get_state(resumed), initial_state)
    restore_checkpoint(tmp_path, 0, resumed.named_variables)
    resumed.update_count = 1
    np.testing.assert_equal(get_state(resumed.fit()), get_state(uninterrupted))

    member, nonzero_names = uninterrupted.ensemble.members[0], set()
    # dirt_t has other terms in the last fifth of a run.
    for progress in (0.5, 0.9):
        member.on_step_begin(batch := get_first_batch(uninterrupted, progress))
        with tf.GradientTape(persistent=True) as tape:
            losses = member.compute_losses(batch, member.compute_outputs(batch))
        for name, loss in losses.items():
            network = member.frequency_network if name.startswith("frequency_") else member.network
            kernel = next(variable for variable in network.trainable_variables if variable.ndim > 1)
            gradient = np.abs(tape.gradient(loss, kernel)).max()
            assert gradient < np.inf, name
            nonzero_names |= {name} if gradient else set()
    assert nonzero_names == set(losses)
    assert (len(losses) > 1) == registry.METHODS[method].uses_target


@pytest.mark.parametrize("model", registry.MODELS)
def test_a_model_learns_and_predicts_each_window_independently(create_config, task, model):
    trainer = Trainer(create_config(method="dann", model=model, steps=19, lr=1e-3, precision="auto"), task)
    member, batch = trainer.ensemble.members[0], get_first_batch(trainer)

    # The total loss includes the adversarial term, which need not fall.
    def compute_task_loss():
        return float(member.compute_losses(batch, member.compute_outputs(batch))["source_task"])

    initial_loss = compute_task_loss()
    trainer.fit()
    assert compute_task_loss() < 0.6 * initial_loss
    alone, together = (trainer.model.predict_probabilities(task.target[:count]) for count in (1, 9))
    np.testing.assert_allclose(alone[0], together[0], atol=1e-5)


def test_a_variable_without_a_name_is_rejected(create_config, task):
    class UnnamedHead(Method):
        def build_task_head(self, backbone, factory):
            return keras.layers.Dense(3)(backbone.features)

    with pytest.raises(ValueError, match="UnnamedHead has a variable without a unique name"):
        UnnamedHead(create_config(), task.input_spec, LayerFactory()).get_named_variables()


def test_the_daws_term_is_the_kl_divergence(create_config, task):
    trainer = Trainer(create_config(method="daws"), task)
    member, batch = trainer.ensemble.members[0], get_first_batch(trainer)
    outputs = member.compute_outputs(batch)
    expected = rel_entr(np.array([3, 2, 1]) / 6, softmax(outputs.joint["logits"][8:], 1).mean(0)).sum()
    assert float(member.compute_losses(batch, outputs)["weak"]) == pytest.approx(expected, rel=1e-4)


def test_vrada_equals_its_unrolled_recurrence(create_config, task):
    layer, x = (
        Trainer(create_config(method="vrada"), task).ensemble.members[0].network.layers[1],
        task.target[:3],
    )
    cell = layer.rnn.cell
    state, loss = [tf.zeros((3, 100))] * 2, 0
    for sample in x.transpose(1, 0, 2):
        h, encoded = state[0], layer.sample_encoder(sample)
        mean, std = cell.posterior(tf.concat([encoded, h], 1))
        prior_mean, prior_std = layer.prior(h)
        latent = cell.latent_encoder(mean)
        decoded, decoded_std = layer.decoder(tf.concat([latent, h], 1))
        kl = np.log(prior_std / std) + (std**2 + (mean - prior_mean) ** 2) / (2 * prior_std**2) - 0.5
        nll = ((decoded - sample) ** 2 / decoded_std**2 + np.log(decoded_std**2)) / 2
        loss += np.mean(kl, 1) + np.mean(nll, 1)
        state = cell.lstm_cell(tf.concat([encoded, latent], 1), state)[1]
    actual_latent, actual_loss = layer(x)
    np.testing.assert_allclose(actual_latent, latent, atol=1e-5)
    np.testing.assert_allclose(actual_loss, loss / x.shape[1], rtol=1e-4)
