"""Epochs, standardisation by domain, and the matching of different channels."""

from dataclasses import replace

import numpy as np
import pytest

from advskm_tf import register_method
from advskm_tf.config import Config
from advskm_tf.data import catalog
from advskm_tf.data.run_data import create_training_task, load_run_data, rescale_sources
from advskm_tf.data.types import DomainWindows, Windows
from advskm_tf.runs.evaluate import evaluate_run
from advskm_tf.runs.events import read_scalars
from advskm_tf.runs.train import train
from advskm_tf.utils.errors import UserError


def test_an_epoch_is_a_pass_over_the_smallest_domain_and_is_scored(create_config):
    config = create_config(
        method="dsan", epochs=3, max_target_examples=25, log_val_steps=99, finalize_models=False
    )
    result = train(config)
    # 25 windows fill four batches of 6.
    assert [step for step, _ in read_scalars(result.directory.logdir, "accuracy_task/target/validation")] == [
        1,
        5,
        9,
        12,
    ]
    assert not list(result.directory.modeldir.glob("inference-*"))
    entry = evaluate_run(result.directory, "last", test=False)
    assert entry["max_accuracy_step"] == 11
    assert entry["results"]["accuracy_task/target/validation"] == result.accuracy("target")
    assert result.directory.read_cpu_seconds() > 0


def test_explicit_steps_replace_a_presets_epochs():
    assert [Config.create(method="acon", **settings).epochs for settings in ({}, {"steps": 9})] == [50, 0]


def test_the_network_reads_each_domain_standardised_by_its_own_windows(create_config):
    config = create_config(sources="1,3")
    data = load_run_data(config, test=False)
    first, second = data.training.sources
    sources = [first, Windows(np.float32(second.x * [1, 50, 0.01] + 7), second.y)]
    config = replace(config, standardize_domains=True)
    rescaled = rescale_sources(config, replace(data, training=DomainWindows(sources, data.training.target)))
    task = create_training_task(config, rescaled)
    np.testing.assert_array_equal(task.target, data.training.target.x)
    for actual, original in zip(
        (*(s.x for s in task.sources), task.target), (first.x, second.x, task.target), strict=True
    ):
        expected = (original - original.mean((0, 1))) / original.std((0, 1))
        np.testing.assert_allclose(
            (actual - task.input_spec.channel_mean) / task.input_spec.channel_std, expected, atol=1e-3
        )


@pytest.mark.parametrize(
    ("method", "subsets", "expected_channels"),
    [
        ("none_pad", ("2,0", "1"), ([2, 0], [1, None])),
        ("dann_pad", ("2", "0,1,2"), ([2, None, None], [0, 1, 2])),
        ("none_drop", ("2,0", "1"), ([2], [1])),
        ("dann_drop", ("2,1", "0,1,2"), ([2, 1], [0, 1])),
    ],
)
def test_channels_are_padded_with_zeros_or_dropped_from_the_end(
    create_config, method, subsets, expected_channels
):
    config = create_config(method=method, source_feature_subset=subsets[0], target_feature_subset=subsets[1])
    data = load_run_data(config, test=False)
    task = create_training_task(config, data)
    for domain, actual, channels in zip(
        "12", (task.sources[0].x, task.target), expected_channels, strict=True
    ):
        x = catalog.load_domain(data.dataset_info, domain, ".")["train"].x[:, :16]
        np.testing.assert_array_equal(
            actual, np.dstack([0 * x[..., 0] if c is None else x[..., c] for c in channels])
        )
    with pytest.raises(UserError, match="needs both source_feature_subset and target_feature_subset"):
        create_config(method=method, source_feature_subset="0")


@pytest.mark.parametrize("name", ["advskm", "forest", "a-b"])
def test_a_registered_method_cannot_replace_a_built_in_one(name):
    with pytest.raises(UserError, match="that no built-in method has"):
        register_method(name, object)
