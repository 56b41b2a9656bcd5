"""Kills, signals, full disks and damaged files."""

import errno
import multiprocessing
import os
import random
import resource
import signal
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from advskm_tf.cli.main import main
from advskm_tf.evaluation.selection import SELECTIONS
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.evaluate import evaluate_run
from advskm_tf.runs.naming import resolve_config
from advskm_tf.runs.train import train
from advskm_tf.training.batches import BatchLoader
from advskm_tf.training.trainer import Trainer
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.signals import StopRequested
from tests.run_files import list_checkpoint_numbers, read_checkpoint, read_directory_content, read_events

FREQUENT_LOGGING_SETTINGS = {
    "steps": 12,
    "log_val_steps": 2,
    "log_train_steps": 3,
    "adv_steps": 1,
    "eval_max_examples": 20,
}


def read_final_state(directory):
    return {
        "checkpoints": [
            read_checkpoint(directory.get_checkpoint_directory(selection)) for selection in SELECTIONS
        ],
        "files": sorted(file.relative_to(directory.modeldir) for file in directory.modeldir.rglob("*")),
        "best": [directory.read_best_accuracy(side) for side in ("source", "target")],
        "events": {
            tag: pairs for tag, pairs in read_events(directory.logdir).items() if "step_time" not in tag
        },
        "finished": directory.is_finished,
    }


def patch_step(monkeypatch, index, action):
    """Call `action` on the source windows of the call that starts at step `index`. It may return new ones."""
    call_program, get_batches = Trainer._call_program, BatchLoader.get_batches

    def get_changed_batches(*arguments):
        batches = get_batches(*arguments)
        if (windows := action(batches["source"]["windows"])) is not None:
            batches["source"]["windows"] = windows
        return batches

    def call_with_action(trainer, step_count):
        with monkeypatch.context() as patch:
            if trainer.update_count == index:
                patch.setattr(BatchLoader, "get_batches", get_changed_batches)
            return call_program(trainer, step_count)

    monkeypatch.setattr(Trainer, "_call_program", call_with_action)


def train_until_killed(config, remaining_operations, delay_seconds):
    """Train, and SIGKILL this process `delay_seconds` after the given number of file system operations."""
    root = os.path.dirname(config.logdir)  # noqa: PTH120

    def count_operation(event, arguments):
        nonlocal remaining_operations
        is_write = event in ("os.rename", "os.remove", "os.mkdir", "os.truncate", "shutil.rmtree")
        if (is_write or (event == "open" and "partial" in str(arguments[0]))) and root in str(arguments[0]):
            remaining_operations -= 1
            if remaining_operations == 0:
                kill_timer = threading.Timer(delay_seconds, os.kill, (os.getpid(), signal.SIGKILL))
                kill_timer.start()
                if not delay_seconds:
                    kill_timer.join()

    sys.addaudithook(count_operation)
    train(config)


def test_a_run_killed_anywhere_equals_an_uninterrupted_one(create_config):
    # Forked from a server that has imported TensorFlow but never used it, to save the import time.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(
        [
            "advskm_tf.runs.train",
            "advskm_tf.runs.network_training",
            "sklearn.model_selection",
            "tests.conftest",
        ]
    )

    def run_attempt(config, remaining_operations=-1, delay_seconds=0):
        process = context.Process(
            target=train_until_killed, args=(config, remaining_operations, delay_seconds)
        )
        process.start()
        process.join()
        assert process.exitcode in (0, -signal.SIGKILL)
        return process.exitcode

    run_attempt(reference_config := create_config("reference", **FREQUENT_LOGGING_SETTINGS))
    expected = read_final_state(RunDirectory.from_config(resolve_config(reference_config)))
    rng, kill_count = random.Random(0), 0
    while kill_count < 20:
        config = create_config(f"after {kill_count} kills", **FREQUENT_LOGGING_SETTINGS)
        while run_attempt(config, rng.randint(1, 90), rng.choice([0, 0, rng.uniform(0, 0.02)])):
            kill_count += 1
        assert read_final_state(RunDirectory.from_config(resolve_config(config))) == expected


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_signal_saves_a_checkpoint_before_exiting(create_config, monkeypatch, signal_number):
    config = create_config(steps=9)
    with monkeypatch.context() as patch, pytest.raises(StopRequested) as stop_info:
        patch_step(patch, 0, lambda _: signal.raise_signal(signal_number))
        train(config)
    directory = RunDirectory.from_config(resolve_config(config))
    assert (stop_info.value.code, list_checkpoint_numbers(directory.modeldir), directory.is_finished) == (
        128 + signal_number,
        [0],
        False,
    )
    assert read_final_state(train(config).directory) == read_final_state(
        train(create_config("reference", steps=9)).directory
    )


def test_nan_stops_the_run_and_preserves_the_checkpoint(create_config, monkeypatch):
    patch_step(monkeypatch, 5, lambda windows: windows * np.nan)
    with pytest.raises(UserError, match=r"diverged .* at step 6; try a lower lr"):
        train(config := create_config(**FREQUENT_LOGGING_SETTINGS))
    directory = RunDirectory.from_config(resolve_config(config))
    assert evaluate_run(directory, "last")["max_accuracy_step"] == 4
    assert not directory.is_finished


@contextmanager
def provide_file_size_limit():
    """Yield a function that limits the size of written files, like a full disk. Restore the limit on exit."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    try:
        yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, previous_limits[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


@pytest.mark.parametrize(
    ("size", "message"), [(300_000, "cannot save a checkpoint"), (100, "cannot write Tensor")]
)
def test_a_full_disk_is_reported_and_the_run_resumes(create_config, monkeypatch, size, message):
    config = create_config(**FREQUENT_LOGGING_SETTINGS | {"steps": 4})
    with (
        pytest.raises(UserError, match=message),
        monkeypatch.context() as patch,
        provide_file_size_limit() as limit_file_size,
    ):
        patch_step(patch, 3, lambda _: limit_file_size(size))
        train(config)
    assert evaluate_run(RunDirectory.from_config(resolve_config(config)), "last")["max_accuracy_step"] == 2
    assert read_final_state(train(config).directory) == read_final_state(
        train(create_config("reference", **FREQUENT_LOGGING_SETTINGS | {"steps": 4})).directory
    )


def test_a_read_only_directory_is_reported_and_its_run_is_still_scored(create_config, monkeypatch, tmp_path):
    directory = train(create_config(steps=2)).directory
    previous_content, original_open = read_directory_content(tmp_path), os.open

    def open_read_only(path, flags, *arguments, **options):  # Permissions do not apply to root.
        if str(path).startswith(str(tmp_path)) and flags & (os.O_WRONLY | os.O_RDWR):
            raise OSError(errno.EROFS, "Read-only file system", str(path))
        return original_open(path, flags, *arguments, **options)

    monkeypatch.setattr(os, "open", open_read_only)
    with pytest.raises(SystemExit, match=r"^error: .*Read-only file system.*demo-1to2-advskm"):
        main(["train", f"--flagfile={directory.logdir}/config.flags", "--steps=4", "--ignore_old_config"])
    assert read_directory_content(tmp_path) == previous_content
    assert evaluate_run(directory, "last")["max_accuracy_step"] == 2


def test_a_damaged_or_missing_model_file_is_reported(create_config):
    directory = train(config := create_config(model_steps=3, latest_checkpoints=2)).directory
    expected = evaluate_run(directory, "last")["results"]
    for model_file in (directory.modeldir / f"inference-6.{suffix}" for suffix in ("tflite", "keras")):
        model_file.write_bytes(model_file.read_bytes()[:-100])
        with pytest.raises(UserError, match=f"{model_file.name} is damaged; delete it"):
            evaluate_run(directory, "last")
        model_file.unlink()
    assert evaluate_run(directory, "last")["results"] == pytest.approx(expected, rel=1e-4)

    data_path, index_path = (
        directory.modeldir / "ckpt-6.data-00000-of-00001",
        directory.modeldir / "ckpt-6.index",
    )
    for file, corrupt_content in (
        (data_path, lambda content: content[:1000]),
        (data_path, lambda content: content[::-1]),
        (index_path, lambda content: content[:-9]),
    ):
        original_content = file.read_bytes()
        file.write_bytes(corrupt_content(original_content))
        for read_run in (lambda: train(config), lambda: evaluate_run(directory, "last")):
            with pytest.raises(UserError, match="ckpt-6 is damaged"):
                read_run()
        file.write_bytes(original_content)
    index_path.unlink()
    with pytest.raises(UserError, match="ckpt-6, is missing"):
        evaluate_run(directory, "last")


def test_two_processes_cannot_train_one_run(create_config):
    with (
        RunDirectory.from_config(resolve_config(create_config())).hold_lock(),
        pytest.raises(UserError, match="another process is training"),
    ):
        train(create_config())


def test_run_files_cannot_execute_code(create_config, tmp_path):
    directory = train(create_config(steps=0)).directory
    (directory.logdir / "config.yaml").write_text(f"!!python/object/apply:os.mkdir ['{tmp_path}/created']")
    with pytest.raises(UserError, match=r"config\.yaml is damaged"):
        evaluate_run(directory, "last")
    assert not (tmp_path / "created").exists()
