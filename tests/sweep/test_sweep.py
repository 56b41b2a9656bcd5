"""Local sweeps that train in worker processes."""

import csv
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from filelock import FileLock

from advskm_tf.cli.main import main
from advskm_tf.evaluation.selection import SELECTIONS
from advskm_tf.reporting import report, tables
from advskm_tf.reporting.collection import collect_runs
from advskm_tf.reporting.formats import format_csv
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.sweep import local
from advskm_tf.sweep.scorecard import read_features, read_scorecard

SMALL_SWEEP = (
    "sweep --dataset=demo --pairs=1:2 --preset=fast --trim_time_steps=32 --threads=1 --jobs=1 --seeds=1"
)
REFERENCE_SWEEP = [*SMALL_SWEEP.split(), "--steps=60", "--log_val_steps=20"]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def find_single_path(outdir, pattern):
    (path,) = outdir.glob(pattern)
    return path


def read_run_rows(outdir):
    """Return the rows without their last column, which is the CPU time."""
    lines = format_csv(tables.build_runs_table(report.build_comparisons(collect_runs(outdir)))).splitlines()
    return sorted(line.rpartition(",")[0] for line in lines)


def read_weights(outdir):
    return {path.relative_to(outdir): path.read_bytes() for path in outdir.glob("models/**/ckpt-*.data*")}


@pytest.fixture(scope="module")
def reference_outdir(tmp_path_factory):
    """Return the directory of a sweep that ran without interruption."""
    outdir = tmp_path_factory.mktemp("reference")
    main([*REFERENCE_SWEEP, "--methods=none,advskm,upper", f"--outdir={outdir}"])
    return outdir


def interrupt_sweep(flags, condition, send_signal, signal_number):
    """Signal a sweep once `condition` holds. Return its exit status and stderr, after its workers exit."""
    command = [sys.executable, "-m", "advskm_tf", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        wait_until(lambda: process.poll() is not None or condition())
        send_signal(process.pid, signal_number)
        messages = process.stderr.read()
    return process.returncode, messages


def test_an_interrupted_and_reordered_sweep_equals_an_uninterrupted_one(reference_outdir, tmp_path):
    def has_checkpoint(pattern):
        return any(tmp_path.glob(f"models/{pattern}/ckpt-*.index"))

    flags = [*REFERENCE_SWEEP, "--methods=upper,advskm,none", f"--outdir={tmp_path}"]
    # Ctrl-C signals the whole process group.
    status, messages = interrupt_sweep(flags, lambda: has_checkpoint("*"), os.killpg, signal.SIGINT)
    assert (status, messages.splitlines()[1:]) == (
        130,
        ["Stopped, and the runs are saved; the same command resumes."],
    )
    # SIGKILL is sent only to the parent, so the workers must detect its exit.
    interrupt_sweep(flags, lambda: has_checkpoint("*-advskm-0"), os.kill, signal.SIGKILL)
    assert [run.reason for run in collect_runs(tmp_path)] == ["", "not finished", "not started"]

    skipped_scorecard = find_single_path(tmp_path, "logs/*-u2_*/scores.json")
    modified_time = skipped_scorecard.stat().st_mtime_ns
    main(flags)
    assert skipped_scorecard.stat().st_mtime_ns == modified_time
    assert read_run_rows(tmp_path) == read_run_rows(reference_outdir)
    assert read_weights(tmp_path) == read_weights(reference_outdir) != {}


def test_failures_are_listed_and_stop_no_other_run(tmp_path, capsys, monkeypatch):
    def kill_first_worker():
        wait_until(lambda: any(tmp_path.glob("logs/*/config.yaml")))
        for worker in multiprocessing.active_children():
            worker.kill()

    kill_thread = threading.Thread(target=kill_first_worker)
    kill_thread.start()
    lock = FileLock(tmp_path / "logs" / "demo-1to2_fast_steps=1_trim_time_steps=32-none-0" / ".lock")
    with lock, pytest.raises(SystemExit, match="2 of 3 runs failed"):
        main([*SMALL_SWEEP.split(), "--methods=none", "--steps=100000,1,2", f"--outdir={tmp_path}"])
    kill_thread.join()
    failure_list = capsys.readouterr().err.partition("Failed:")[2]
    assert "steps=100000_trim_time_steps=32-none-0: its process was killed" in failure_list
    assert "steps=1_trim_time_steps=32-none-0: another process is training" in failure_list
    assert [run.state for run in collect_runs(tmp_path)] == ["failed", "failed", ""]

    # The failed run is retried, and a worker whose memory has grown is restarted.
    monkeypatch.setattr(local, "_MAX_RSS_GROWTH", 0)
    main([*SMALL_SWEEP.split(), "--methods=none", "--steps=1,2,3", f"--outdir={tmp_path}"])
    assert [run.state for run in collect_runs(tmp_path)] == ["failed", "", "", ""]
    pids = [
        find_single_path(tmp_path, f"logs/*steps={steps}_*/events.*").name.split(".")[-2] for steps in (1, 3)
    ]
    assert pids[0] != pids[1]


def test_one_worker_process_is_reused_for_all_runs(reference_outdir):
    assert len({file.name.split(".")[-2] for file in reference_outdir.glob("logs/*/events.*")}) == 1


def test_scorecards_agree_with_the_eval_command(reference_outdir, tmp_path):
    flags = [f"--logdir={reference_outdir / 'logs'}", "--match=*advskm*", "--jobs=1"]
    for selection in SELECTIONS:
        main(["eval", *flags, f"--selection={selection}", f"--output_file={tmp_path / selection}.yaml"])
    (evaluated_run,) = collect_runs(tmp_path)
    (swept_run,) = (run for run in collect_runs(reference_outdir) if run.variant.method == "advskm")
    assert (evaluated_run.variant, evaluated_run.pair, evaluated_run.seed) == (
        swept_run.variant,
        swept_run.pair,
        swept_run.seed,
    )
    for selection in SELECTIONS:
        scores, confusion = swept_run.scores[selection], np.array(swept_run.scores[selection]["confusion"])
        assert evaluated_run.scores[selection] == {name: scores[name] for name in ("accuracy", "macro_f1")}
        assert np.trace(confusion) / confusion.sum() == scores["accuracy"]
    steps, accuracies = zip(*swept_run.scorecard["curves"]["target"], strict=True)
    assert steps == (1, 21, 41, 61)
    assert max(accuracies) == pytest.approx(
        RunDirectory.from_logdir(swept_run.logdir).read_best_accuracy("target")
    )


def test_the_report_scores_unscored_and_stale_runs_despite_a_truncated_event_file(reference_outdir, tmp_path):
    shutil.copytree(reference_outdir, tmp_path, dirs_exist_ok=True)
    (tmp_path / "sweep.yaml").unlink()
    find_single_path(tmp_path, "logs/*-u2_*/scores.json").unlink()
    stale_path = find_single_path(tmp_path, "logs/*-advskm-0/scores.json")
    scorecard = json.loads(stale_path.read_text())
    scorecard["config"]["steps"], scorecard["scores"]["last"]["accuracy"] = 5, 0.0
    stale_path.write_text(json.dumps(scorecard))
    event_path = find_single_path(stale_path.parent, "events.*")
    os.truncate(event_path, event_path.stat().st_size // 2)

    main(["report", str(tmp_path), "--notsne", "--figure_format=pdf"])
    with (tmp_path / "tables" / "runs.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["selection"] == "last"]
    expected = {run.name: 100 * run.scores["last"]["accuracy"] for run in collect_runs(reference_outdir)}
    assert {row["run"]: float(row["accuracy"]) for row in rows} == pytest.approx(expected, abs=1.01)
    figure_names = {path.name for path in (tmp_path / "figures").iterdir()}
    assert figure_names == {f"demo-{name}.pdf" for name in ("gains", "time", "curves", "confusion")}
    features, labels, is_target = read_features(stale_path.parent)
    assert (len(features), len(set(labels)), is_target.sum()) == (600, 5, 300)
    # The learning curve ends at the last complete event.
    curve, full_curve = read_scorecard(stale_path.parent)["curves"]["target"], scorecard["curves"]["target"]
    assert 0 < len(curve) < len(full_curve)
    assert curve == full_curve[: len(curve)]


@pytest.mark.parametrize("method", ["forest", "minirocket"])
def test_a_classical_baseline_is_scored_on_each_data_set_and_stores_no_model(tmp_path, method):
    if method == "minirocket":
        pytest.importorskip("aeon")
    # The classes differ in frequency. In the second data set, the target has them swapped.
    rng, y, domain = np.random.default_rng(0), np.arange(80) % 2, np.arange(80) // 40 + 1
    x = (np.sin(np.outer(0.3 + y, np.arange(32))) + rng.normal(0, 0.1, (80, 32)))[..., None]
    for name, labels in (("same", y), ("swapped", y ^ (domain == 2))):
        np.savez(tmp_path / "in.npz", x=x, y=labels, domain=domain)
        main(["import", str(tmp_path / "in.npz"), f"--name={name}", f"--datadir={tmp_path}"])
    command = [*SMALL_SWEEP.split(), "--dataset=same,swapped", f"--methods={method}", "--alpha=1,2"]
    command += [f"--datadir={tmp_path}", f"--outdir={tmp_path / 'out'}"]
    for _ in range(2):
        main(command)
        assert {run.dataset: run.scores["last"]["accuracy"] for run in collect_runs(tmp_path / "out")} == {
            "same": 1,
            "swapped": 0,
        }
        logdir = find_single_path(tmp_path, "out/logs/same-*")
        (logdir / "scores.json").unlink()
    for arguments in (
        ["export", f"--run={logdir}", "--format=keras", f"--output={tmp_path}/a.keras"],
        ["train", "--dataset=demo", "--sources=1", "--target=2", f"--method={method}"],
    ):
        with pytest.raises(SystemExit, match="stores no model"):
            main(arguments)
