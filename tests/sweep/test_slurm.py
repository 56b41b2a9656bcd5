"""The Slurm executor, with stubs of Slurm's programs. benchmarks/slurm_check.sh uses the real ones."""

import os
import signal

import pytest

from advskm_tf.cli.main import main
from advskm_tf.sweep import slurm
from advskm_tf.utils.signals import StopRequested


@pytest.fixture
def cluster_directory(tmp_path, monkeypatch):
    """Install the stubs. sbatch appends its script to the file `submitted`, and squeue prints `queue`."""
    programs = {
        "sbatch": f'cat "$1" >> {tmp_path}/submitted; echo Submitted batch job 7',
        "squeue": f"cat {tmp_path}/queue",
        "srun": "",
    }
    for name, body in programs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "queue").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(slurm, "_POLL_INTERVAL_SECONDS", 0)
    return tmp_path


def run_sweep(cluster_directory, flags):
    common_arguments = "sweep --dataset=demo --pairs=1:2 --methods=none --launcher=slurm"
    main([*common_arguments.split(), f"--outdir={cluster_directory / 'out'}", *flags.split()])


def test_flags_reach_sbatch_and_queued_runs_are_not_submitted_again(cluster_directory):
    run_sweep(
        cluster_directory,
        "--nowait --partition=gpu --minutes=90 --gpus=1 --memory_gb=8 --jobs=2 --sbatch=account=lab",
    )
    script = (cluster_directory / "submitted").read_text()
    for option in (
        "array=0-2%2",
        "partition=gpu",
        "time=90",
        "gres=gpu:1",
        "mem=8G",
        "account=lab",
        "requeue",
    ):
        assert f"#SBATCH --{option}\n" in script

    (cluster_directory / "queue").write_text("7_0\n7_1\n7_2\n")
    run_sweep(cluster_directory, "--nowait")
    assert (cluster_directory / "submitted").read_text() == script
    run_sweep(cluster_directory, "--nowait --seeds=5")
    assert "--array=0-1%" in (cluster_directory / "submitted").read_text().removeprefix(script)


def test_a_job_that_leaves_the_queue_without_scores_has_failed(cluster_directory, capsys):
    with pytest.raises(SystemExit, match="3 of 3 runs failed"):
        run_sweep(cluster_directory, "")
    assert "job 7_2 ended early" in capsys.readouterr().err


def test_a_rejected_submission_is_reported_with_the_sbatch_message(cluster_directory):
    (cluster_directory / "sbatch").write_text("#!/bin/sh\necho invalid partition >&2; exit 1\n")
    with pytest.raises(SystemExit, match=r"Slurm rejected.*invalid partition"):
        run_sweep(cluster_directory, "")


def test_the_timeout_signal_reaches_submitit_only_after_the_checkpoint_is_saved(monkeypatch):
    events = []

    def save_and_stop(config, stop_signals):
        assert signal.SIGUSR2 in stop_signals
        events.append("saved")
        raise StopRequested(signal.SIGUSR2)

    monkeypatch.setattr(slurm, "run_job", save_and_stop)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    sigterm_handler = signal.getsignal(signal.SIGTERM)
    sigusr2_handler = signal.signal(signal.SIGUSR2, lambda *_: events.append("requeued"))
    try:
        with pytest.raises(StopRequested):
            slurm._ArrayTask(thread_count=3)(None)
    finally:
        signal.signal(signal.SIGUSR2, sigusr2_handler)
        signal.signal(signal.SIGTERM, sigterm_handler)
    assert events == ["saved", "requeued"]
    assert os.environ["TF_NUM_INTRAOP_THREADS"] == "3"
