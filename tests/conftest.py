import logging
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from advskm_tf.config import Config
from advskm_tf.data.task import create_task
from advskm_tf.data.types import Windows
from advskm_tf.utils.process import claim_process
from advskm_tf.utils.workers import get_thread_environment

claim_process()
# Parallel workers already occupy the cores. Child processes inherit these variables.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ |= get_thread_environment(1) | {"OMP_NUM_THREADS": "1"}
# The programs are so small that optimising their machine code takes longer than running them.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

# Property tests use a fixed seed, and no time limit, since machines differ in speed.
settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=30)
settings.load_profile("seeded")

SMALL_RUN_SETTINGS = {
    "dataset": "demo",
    "sources": "1",
    "target": "2",
    "method": "advskm",
    "model": "fcn_small",
    "seed": 0,
    "steps": 6,
    "lr": 0.003,
    "adv_steps": 1,
    "train_batch": 12,
    "trim_time_steps": 16,
    "kernel_width": 16,
    "log_train_steps": 0,
    "log_val_steps": 0,
    "precision": "float32",
}


@pytest.fixture(scope="session")
def find_real_data():
    """Return a function that finds a file in the directory ADVSKM_TEST_DATA, or else skips the test."""

    def find_file(name):
        directory = os.environ.get("ADVSKM_TEST_DATA")
        if not directory or not (Path(directory) / name).exists():
            pytest.skip(f"{name} is not in ADVSKM_TEST_DATA")
        return Path(directory).resolve() / name

    return find_file


@pytest.fixture
def create_config(tmp_path):
    """Return a function that creates the config of a run on the demo data, which takes about a second."""

    def create_run_config(directory_name="run", **settings):
        directory = tmp_path / directory_name
        directories = {"logdir": str(directory / "logs"), "modeldir": str(directory / "models")}
        return Config.create(**{**SMALL_RUN_SETTINGS, **directories, **settings})

    return create_run_config


@pytest.fixture
def task():
    """Return a task with two sources, a shifted target and three classes."""
    rng = np.random.default_rng(0)

    def create_domain(shift):
        y = np.arange(24, dtype=np.int32) % 3
        return Windows((rng.normal(size=(24, 12, 2)) + y[:, None, None] + shift).astype(np.float32), y)

    return create_task(
        [create_domain(0), create_domain(0.3)],
        create_domain(1.5).x,
        class_count=3,
        class_prior=np.array([3.0, 2, 1]),
    )


@pytest.fixture(autouse=True)
def _restore_logger():
    """Undo a command's configuration of the package's logger, so that pytest captures its messages."""
    yield
    logger = logging.getLogger("advskm_tf")
    logger.handlers, logger.propagate = [], True
