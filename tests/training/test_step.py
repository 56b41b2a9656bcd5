"""The shared step, against updates written out with Keras's own optimiser."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest

from advskm_tf.backend import keras, tf
from advskm_tf.data.task import Task, create_task
from advskm_tf.data.types import Windows
from advskm_tf.networks.factory import ComputePolicy
from advskm_tf.training.adam import Adam
from advskm_tf.training.device import ExecutionConfig
from advskm_tf.training.ensemble import Ensemble
from advskm_tf.training.step import TrainStep
from advskm_tf.training.trainer import Trainer
from advskm_tf.utils.errors import UserError


def are_equal(first, second):
    """Compare two mappings of variables or arrays, bit for bit."""
    return first.keys() == second.keys() and all(np.array_equal(first[name], second[name]) for name in first)


def assert_same_updates(trainer, reference):
    """Compare each variable's change since initialisation, relative to the size of that change.

    Adam magnifies the rounding in a gradient near zero, so single entries can differ.
    """
    initial = Ensemble(trainer.config, reference.input_spec).get_weights()
    actual = trainer.ensemble.get_weights()
    for name, expected in reference.get_weights().items():
        error, change = np.linalg.norm(actual[name] - expected), np.linalg.norm(expected - initial[name])
        assert error <= 0.02 * change, name


def compute_cross_entropy(labels, logits, label_smoothing=0.0):
    one_hot = tf.one_hot(labels, logits.shape[1])
    return tf.reduce_mean(keras.losses.categorical_crossentropy(one_hot, logits, True, label_smoothing))


def iterate_batches(trainer):
    """Yield each step's index, windows (eight of the sources, then four of the target) and source labels."""
    batches = trainer.loader.get_batches(0, trainer.total_update_count)
    windows = tf.concat([batches["source"]["windows"], batches["target"]["windows"]], 2)
    for index in range(trainer.total_update_count):
        yield index, windows[index, 0], batches["source"]["labels"][index, 0]


def test_advskm_equals_a_reference_update(create_config, task):
    config = create_config(
        alpha=0.7,
        ramp=0.5,
        adv_steps=2,
        steps=2,
        lr_schedule="cosine",
        lr_kernel_mult=2.0,
        label_smoothing=0.2,
    )
    trainer, reference = Trainer(config, task), Ensemble(config, task.input_spec)
    network, kernel = reference.members[0].network, reference.members[0].kernel
    descent = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(config.lr, 3))
    ascent = keras.optimizers.Adam(2 * config.lr)

    def compute_mmd(features):
        mapped = kernel(features)
        return tf.reduce_sum((tf.reduce_mean(mapped[:8], 0) - tf.reduce_mean(mapped[8:], 0)) ** 2)

    for index, windows, labels in iterate_batches(trainer):
        with tf.GradientTape() as tape:
            outputs = network(windows, training=True)
            mmd_before = compute_mmd(outputs["features"])
            for _ in range(2):
                with tape.stop_recording():
                    with tf.GradientTape() as inner_tape:
                        negated_mmd = -compute_mmd(outputs["features"])
                    gradients = inner_tape.gradient(negated_mmd, kernel.trainable_weights)
                    ascent.apply(gradients, kernel.trainable_weights)
            mmd = compute_mmd(outputs["features"])
            loss = (
                compute_cross_entropy(labels, outputs["logits"][:8], 0.2) + 0.7 * (0, 2 / 3, 1)[index] * mmd
            )
        descent.apply(tape.gradient(loss, network.trainable_weights), network.trainable_weights)
        assert trainer.run_steps(index + 1) == pytest.approx(np.array([loss, mmd_before, mmd]), rel=2e-3)
    # This includes the normalisation statistics, which one joint pass updates once a step.
    assert_same_updates(trainer, reference)


def test_dann_reverses_the_gradient_and_updates_its_head_twice(create_config, task):
    config = create_config(method="dann_linear", steps=7, lr=1e-4, lr_domain_mult=0.5)
    trainer, reference = Trainer(config, task), Ensemble(config, task.input_spec)
    network, head = reference.members[0].network, reference.members[0].domain_head
    first, second = keras.optimizers.Adam(config.lr), keras.optimizers.Adam(config.lr / 2)

    @tf.function(autograph=False)
    def update(windows, labels, coefficient):
        with tf.GradientTape(persistent=True) as tape:
            outputs = network(windows, training=True)
            domain_loss = compute_cross_entropy(np.repeat([1, 2, 0], 4), head(outputs["features"]))
            network_loss = compute_cross_entropy(labels, outputs["logits"][:8]) - coefficient * domain_loss
        head_gradients = tape.gradient(domain_loss, head.trainable_weights)
        gradients = tape.gradient(network_loss, network.trainable_weights) + head_gradients
        first.apply(gradients, network.trainable_weights + head.trainable_weights)
        second.apply(head_gradients, head.trainable_weights)

    first.build(network.trainable_weights + head.trainable_weights)
    second.build(head.trainable_weights)
    for index, windows, labels in iterate_batches(trainer):
        update(windows, labels, 2 / (1 + tf.exp(-10 * index / 8)) - 1)
    assert_same_updates(trainer.fit(), reference)


def test_ascents_raise_the_discrepancy_and_change_only_the_kernel(create_config, task):
    network_weights = []
    for ascent_count in (0, 3):
        trainer = Trainer(create_config(adv_steps=ascent_count, alpha=0.0), task)
        initial = trainer.ensemble.get_weights()
        metrics = trainer.run_steps(1)
        weights = trainer.ensemble.get_weights()
        kernel_weights = {name: weights.pop(name) for name in initial if name.startswith("model_0/kernel/")}
        for name, value in kernel_weights.items():
            assert np.array_equal(value, initial[name]) == (ascent_count == 0), name
        assert (metrics.objective_after > metrics.objective_before) == (ascent_count > 0)
        network_weights.append(weights)
    assert are_equal(*network_weights)


def test_only_the_seed_determines_the_weights(create_config, task):
    def train(seed, global_seed):
        keras.utils.set_random_seed(global_seed)
        return Trainer(create_config(seed=seed, model="mlp", method="ddc"), task).fit().named_variables

    weights = train(1, global_seed=1)
    assert are_equal(weights, train(1, global_seed=2))
    assert not are_equal(weights, train(2, global_seed=1))


def test_members_start_from_different_weights(create_config, task):
    weights = Ensemble(create_config(ensemble=2), task.input_spec).get_weights()
    assert not np.array_equal(*(weights[f"model_{index}/task_head/logits/kernel"] for index in (0, 1)))


def test_steps_per_call_do_not_change_the_result(create_config, task):
    def train(sample_count):
        execution = ExecutionConfig("CPU", ComputePolicy(device="cpu"), samples_per_call=sample_count)
        return Trainer(create_config(steps=11, ramp=1.0), task, execution).fit().named_variables

    assert are_equal(train(1), train(10**6))


def test_adam_and_its_average_equal_those_of_keras():
    variables = keras.Variable([1.0, -2.0]), keras.Variable([1.0, -2.0])
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 5)
    optimizers = Adam([variables[0]], schedule, use_ema=True), keras.optimizers.Adam(schedule, use_ema=True)
    for gradient in np.random.default_rng(0).normal(size=(4, 2)).astype("f"):
        for optimizer, variable in zip(optimizers, variables, strict=True):
            optimizer.apply([tf.constant(gradient)], [variable])
    np.testing.assert_allclose(*variables, rtol=1e-4)
    for optimizer, variable in zip(optimizers, variables, strict=True):
        optimizer.finalize_variable_values([variable])
    np.testing.assert_allclose(*variables, rtol=1e-4)


def test_none_never_reads_the_target(create_config, task):
    corrupted = replace(task, target=task.target * np.nan)
    assert are_equal(
        *(Trainer(create_config(method="none"), one).fit().named_variables for one in (task, corrupted))
    )


def test_a_model_is_fine_tuned_on_labeled_target_windows_without_sources(create_config, task):
    config = create_config(method="none", steps=29)
    pretrained = Trainer(config, task).fit()
    # The target's classes are a permutation of the sources', so only its own labels can teach them.
    target = Windows(task.sources[0].x, (task.sources[0].y + 1) % 3)
    weights = pretrained.ensemble.get_weights()
    trainer = Trainer(config, Task(task.input_spec, labeled_target=target[:12], initial_weights=weights))
    assert are_equal(trainer.ensemble.get_weights(), weights)
    assert np.mean(trainer.fit().model.predict_probabilities(target.x).argmax(1) == target.y) > 0.8


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("advskm", {"target": None}, "advskm needs a target"),
        ("advskm", {"sources": []}, "advskm needs sources$"),
        ("none", {"sources": []}, "none needs sources or labelled target windows"),
        ("daws", {"class_prior": None}, "daws needs target_proportions"),
        ("advskm_plus", {}, "trains no network"),
    ],
)
def test_a_task_that_the_method_does_not_support_is_rejected(create_config, task, method, changes, message):
    with pytest.raises(UserError, match=message):
        Trainer(create_config(method=method), replace(task, **changes))


def test_a_finished_trainer_is_freed(create_config, task):
    trainer = Trainer(create_config(method="dann", steps=0), task).fit()
    graph = weakref.ref(trainer.program.get_concrete_function().graph)
    del trainer
    for _ in range(3):
        gc.collect()
    assert graph() is None


def test_each_step_and_member_has_its_own_random_seed(create_config, task, monkeypatch):
    def report_seed(_, batch):
        return tf.fill([3], tf.cast(tf.reduce_sum(batch.seed % 10**6), tf.float32))

    monkeypatch.setattr(TrainStep, "__call__", report_seed)
    trainers = [Trainer(create_config(method="none", steps=2, ensemble=count), task) for count in (1, 2)]
    assert len({trainer.run_steps(step + 1).loss for trainer in trainers for step in range(3)}) == 6


def test_a_model_of_raw_data_does_not_depend_on_the_units(create_config, task):
    def compute_logits(scale, offset):
        sources = [Windows(np.float32(source.x * scale + offset), source.y) for source in task.sources]
        input_spec = create_task(sources, None, 3, is_raw=True).input_spec
        return Ensemble(create_config(), input_spec).members[0].network(sources[0].x)["logits"]

    np.testing.assert_allclose(compute_logits([9.81, 0.01], [100, -1]), compute_logits(1, 0), atol=1e-4)


def test_weight_decay_enters_adams_moments():
    variables = keras.Variable([1.0, -2.0]), keras.Variable([1.0, -2.0])
    optimizers = Adam([variables[0]], 0.1, l2_weight=0.5), keras.optimizers.Adam(0.1)
    for gradient in np.random.default_rng(0).normal(size=(4, 2)).astype("f"):
        optimizers[0].apply([tf.constant(gradient)], [variables[0]])
        optimizers[1].apply([gradient + 0.5 * variables[1]], [variables[1]])
    np.testing.assert_allclose(*variables, rtol=1e-4)
