"""Batch sizes, sampling, and the parts of a batch."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from advskm_tf.data.types import DomainWindows, Windows
from advskm_tf.training.batches import BatchLoader, ShuffledSampler, compute_batch_sizes
from advskm_tf.utils.errors import UserError


@pytest.mark.parametrize(
    ("division", "source_count", "has_target", "expected"),
    [
        ("all", 2, True, (42, 42)),
        ("all", 2, False, (64, 64)),
        ("all", 0, True, (128, 128)),
        ("sources", 3, True, (42, 128)),
        ("none", 3, True, (128, 128)),
        ("all", 200, True, (1, 1)),
    ],
)
def test_batch_division(create_config, division, source_count, has_target, expected):
    config = create_config(train_batch=128, batch_division=division)
    assert compute_batch_sizes(config, source_count, has_target) == expected


@given(row_count=st.integers(1, 12), batch_size=st.integers(1, 12))
def test_a_sampler_yields_whole_permutations_from_any_step(row_count, batch_size):
    indices = ShuffledSampler(row_count, batch_size, (0,)).get_indices(0, 3 * row_count)
    epochs = indices.reshape(-1, row_count)
    assert (np.sort(epochs) == np.arange(row_count)).all()
    assert row_count < 5 or len(np.unique(epochs, axis=0)) > 1
    np.testing.assert_array_equal(
        ShuffledSampler(row_count, batch_size, (0,)).get_indices(1, 2), indices[1:3]
    )


@pytest.mark.parametrize("same_data", [False, True])
def test_members_draw_different_batches_by_default(create_config, task, same_data):
    batches = BatchLoader(create_config(ensemble=2, ensemble_same_data=same_data), task).get_batches(0, 1)
    for part in batches.values():
        assert np.array_equal(*part["windows"][0]) == same_data


@pytest.mark.parametrize("resident_bytes", [0, 1e9])
def test_each_part_holds_rows_of_its_own_domains(create_config, task, resident_bytes):
    labeled = Windows(task.target[:3] + 100, np.int32([2, 0, 1]))
    loader = BatchLoader(create_config(), replace(task, labeled_target=labeled), resident_bytes)
    batch = loader.unstack_batch(loader.get_batches(3, 2), (1, 0), progress=0, seed=0)
    target = Windows(task.target, np.arange(24))
    expected = loader.select_batch_windows(DomainWindows(task.sources, target), step=4)

    sources = Windows.concatenate(expected.sources)
    np.testing.assert_array_equal(batch.source.windows, sources.x)
    np.testing.assert_array_equal(batch.source.labels, sources.y)
    np.testing.assert_array_equal(batch.target.windows, expected.target.x)
    assert batch.target.labels is None
    order = np.argsort(batch.labeled_target.labels)
    np.testing.assert_array_equal(batch.labeled_target.windows.numpy()[order], labeled.x[[1, 2, 0]])
    assert batch.concatenate_parts("domain_labels").numpy().tolist() == [1] * 4 + [2] * 4 + [0] * 7


def test_domains_are_shuffled_independently(create_config, task):
    indexed = Windows(task.target, np.arange(24))
    batch = BatchLoader(create_config(), task).select_batch_windows(
        DomainWindows([indexed] * 2, indexed), step=0
    )
    assert len({tuple(windows.y) for windows in (*batch.sources, batch.target)}) == 3


def test_an_oversized_batch_is_rejected(create_config, task):
    with pytest.raises(UserError, match="limit of 4,194,304 samples per step; lower --train_batch"):
        BatchLoader(create_config(train_batch=65536, batch_division="none", ensemble=2), task)
