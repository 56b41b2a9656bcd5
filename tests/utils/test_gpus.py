"""GPU discovery, with a stand-in for nvidia-smi."""

import os

import pytest

from advskm_tf.utils import gpus


@pytest.fixture(autouse=True)
def fake_driver(tmp_path, monkeypatch):
    """Put an nvidia-smi on the PATH that lists one GPU, which does not exist."""
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-0000\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("SLURM_JOB_GPUS", raising=False)


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, ["GPU-0000"]),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, []),
        ({"SLURM_JOB_GPUS": "2,3"}, ["2", "3"]),
        ({"SLURM_JOB_GPUS": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"}, ["0", "1"]),
    ],
)
def test_the_environment_overrides_the_driver(monkeypatch, environment, expected):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert gpus.list_nvidia_gpus() == expected


def test_a_gpu_that_tensorflow_cannot_use_is_reported_and_not_counted(caplog):
    assert gpus.list_usable_gpus() == []
    assert "TensorFlow cannot use GPU GPU-0000. Cause: " in caplog.text
    assert "pip install 'tensorflow[and-cuda]'" in caplog.text


def test_only_gpus_that_pass_the_probe_are_counted(monkeypatch, caplog):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    script = """
import os, sys
sys.exit("W0000 a.cc:1] GPU too old" if os.environ["CUDA_VISIBLE_DEVICES"] == "1" else 0)
"""
    monkeypatch.setattr(gpus, "_PROBE_SCRIPT", script)
    assert gpus.list_usable_gpus() == ["0", "2"]
    assert "cannot use GPU 1. Cause: GPU too old" in caplog.text
