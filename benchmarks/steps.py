"""Time the step by window shape, batch size, method and model, and time inference. The data is random.

python -m benchmarks.steps [shapes] [methods] [models]
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from advskm_tf import registry
from advskm_tf.backend import keras, tf
from advskm_tf.config import Config
from advskm_tf.data.task import create_task
from advskm_tf.data.types import Windows
from advskm_tf.networks.factory import STOCK_POLICY
from advskm_tf.training.device import ExecutionConfig, choose_execution
from advskm_tf.training.trainer import Trainer
from benchmarks.measuring import format_milliseconds, print_row, time_calls
from benchmarks.plain import build_plain_step

# Batch size, window length and channel count.
SHAPES = [(128, 128, 3), (128, 315, 3), *((batch_size, 128, 9) for batch_size in (32, 128, 256, 1024))]


def create_trainer(
    window_length: int = 128,
    channel_count: int = 9,
    execution: ExecutionConfig | None = None,
    **settings: Any,
) -> Trainer:
    """Return a trainer on random windows, for `advskm` at the paper's preset unless `settings` differ."""
    source, target = np.random.default_rng(0).normal(size=(2, 300, window_length, channel_count)).astype("f")
    task = create_task([Windows(source, np.arange(300, dtype="i") % 6)], target, 6, class_prior=np.ones(6))
    return Trainer(
        Config.create(**{"method": "advskm", "preset": "paper", "seed": 0, **settings}), task, execution
    )


def build_step(**options: Any) -> Callable[[], Any]:
    """Return a function that runs one step of `create_trainer(**options)`."""
    trainer = create_trainer(**options)
    return lambda: trainer.run_steps(trainer.update_count + 1)


def compute_gigaflop(batch_size: int, window_length: int, channel_count: int) -> float:
    """Return the GFLOP of the FCN's direct convolutions: forward and both gradients, except the input's."""
    products_per_sample = 2 * 8 * channel_count * 128 + 3 * 5 * 128 * 256 + 3 * 3 * 256 * 128
    return 2 * batch_size * window_length * products_per_sample / 1e9


def time_shapes() -> None:
    """Print the rate of a matrix product, and the step time against the plain step for each of `SHAPES`."""
    print(f"\n{choose_execution()}")
    for dtype in sorted({"float32", choose_execution().policy.precision}):
        matrix = tf.cast(tf.random.normal((2048, 2048)), dtype)
        seconds = time_calls({"product": lambda m=matrix: (m @ m)[0, 0].numpy()}, 5)["product"]  # type: ignore[misc]
        print(f"Matrix product in {dtype}: {2 * 2048**3 / np.median(seconds) / 1e9:.0f} GFLOP/s")
    print_row("Batch", "Window", "Plain, ms", "Ours, ms", "Speed-up", "Direct GFLOP/s", header=True)
    for batch_size, window_length, channel_count in SHAPES:
        fast_step = build_step(
            window_length=window_length, channel_count=channel_count, train_batch=batch_size
        )
        times = time_calls(
            {"plain": build_plain_step(batch_size, window_length, channel_count), "ours": fast_step},
            3 if batch_size > 256 else 7,
        )
        plain_seconds, fast_seconds = map(np.median, times.values())
        gigaflop_rate = compute_gigaflop(batch_size, window_length, channel_count) / fast_seconds
        cells = (
            *map(format_milliseconds, times.values()),
            f"{plain_seconds / fast_seconds:.1f}×",
            f"{gigaflop_rate:.0f}",
        )
        print_row(batch_size, f"{window_length}×{channel_count}", *cells)


def time_methods() -> None:
    """Print each method's step time, and its ratio to that of `advskm`."""
    times = time_calls(
        {
            method: build_step(method=method)
            for method in registry.NETWORK_METHODS
            if not registry.METHODS[method].channel_matching
        },
        9,
    )
    print_row("Method", "ms", "Against advskm", header=True)
    for method, seconds in times.items():
        print_row(f"`{method}`", format_milliseconds(seconds), f"{np.median(seconds / times['advskm']):.2f}")


def time_models() -> None:
    """Print each model's step time and inference rate, with fast and with stock layers."""
    windows = np.random.default_rng(0).normal(size=(1024, 128, 9)).astype("f")
    print_row(
        "Model", "Step, ms", "With stock layers", "Inference, windows/s", "Keras `predict`", header=True
    )
    for model in registry.MODELS:
        stock_step = build_step(model=model, execution=ExecutionConfig("CPU", STOCK_POLICY))
        step_times = time_calls(
            {"ours": build_step(model=model), "stock": stock_step}, 1 if "inception" in model else 5
        )
        trainer = create_trainer(model=model)
        network = trainer.build_stock_model().members[0]
        predict_stock = partial(keras.Model(network.input, network.output["logits"]).predict, verbose=0)
        inference_times = time_calls(
            {
                "ours": partial(trainer.model.predict_probabilities, windows),
                "stock": partial(predict_stock, windows),
            },
            3,
        )
        rates = (f"{len(windows) / np.median(seconds):,.0f}" for seconds in inference_times.values())
        print_row(f"`{model}`", *map(format_milliseconds, step_times.values()), *rates)


CASES = {"shapes": time_shapes, "methods": time_methods, "models": time_models}

if __name__ == "__main__":
    for case in sys.argv[1:] or CASES:
        CASES[case]()
