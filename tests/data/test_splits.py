"""CoDATS's splits and normalisation."""

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from advskm_tf.data.builtin import normalization
from advskm_tf.data.splits import split_indices


def get_split_sizes(labels):
    return tuple(len(indices) for indices in split_indices(labels).values())


@given(class_sizes=st.lists(st.integers(0, 12), min_size=1, max_size=9))
@example(class_sizes=[0])
@example(class_sizes=[1])
@example(class_sizes=[1, 1])
@example(class_sizes=[1, 1, 1])
@example(class_sizes=[2] * 9)  # more classes than held-out windows
def test_the_splits_are_a_partition_for_any_class_sizes(class_sizes):
    labels = np.repeat(np.arange(len(class_sizes)) - 1, class_sizes)
    splits = split_indices(labels)
    assert sorted(np.concatenate(list(splits.values()))) == list(range(len(labels)))
    assert len(labels) < 3 or all(map(len, splits.values()))


def test_the_splits_are_stratified():
    labels = np.repeat([0, 1], [400, 100])
    assert [labels[indices].mean() for indices in split_indices(labels).values()] == [0.2] * 3


@pytest.mark.parametrize(
    ("window_count", "expected"),
    [(6255, (4003, 1001, 1251)), (6257, (4005, 1000, 1252)), (20000, (15000, 1000, 4000))],
)
def test_the_valid_split_is_capped_as_in_codats(window_count, expected):
    assert get_split_sizes(np.arange(window_count) % 2) == expected


@pytest.mark.parametrize("normalize", normalization.NORMALIZATIONS)
def test_the_normalization_is_detected_despite_a_constant_channel(normalize):
    x = np.random.default_rng(0).normal(3, 2, (20, 128, 3)).astype(np.float32)
    x[..., 1] = 9.81
    assert normalization.detect_normalization(normalization.fit_scaler(x, normalize)(x)) == normalize


def test_one_nan_does_not_zero_its_channel():
    x = np.array([[[1], [3], [np.nan], [np.inf]]], np.float32)
    np.testing.assert_allclose(normalization.fit_scaler(x, "meanstd")(x).ravel(), [-1, 1, 0, 0], atol=1e-4)
