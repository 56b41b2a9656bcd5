"""The command line, as CoDATS's scripts and users invoke it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

from advskm_tf.cli.main import main
from advskm_tf.data import records
from advskm_tf.data.types import SPLITS, Windows
from tests.run_files import read_checkpoint

ROOT = Path(__file__).parents[2]
DIRECTORY_FLAGS = ["--logdir=kamiak-logs-S", "--modeldir=kamiak-models-S"]
SHORT_RUN_FLAGS = ["--steps=2", "--train_batch=8", "--trim_time_steps=8"]
DEMO_FLAGS = ["--dataset=demo", "--sources=1", "--target=2", "--method=advskm"]


@pytest.fixture(autouse=True)
def _create_working_directory(tmp_path, monkeypatch):
    """Change to a temporary directory that holds random records under UCI HAR's file names."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    for domain in ("3", "14", "19"):
        for split in SPLITS:
            windows = Windows(rng.normal(size=(12, 128, 9)).astype("f"), np.arange(12, dtype="i") % 6)
            records.write_record(records.get_record_path(Path("datasets"), "ucihar", domain, split), windows)


def run_python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, check=True)


def run_slurm_job(method, sources, target, uid, attempts, selection, extra_flags=()):
    for attempt in attempts:
        flags = [f"--method={method}", "--dataset=ucihar", f"--sources={sources}", f"--target={target}"]
        main(
            [
                "train",
                *DIRECTORY_FLAGS,
                *flags,
                f"--uid={uid}",
                f"--debugnum={attempt}",
                "--gpumem=0",
                *SHORT_RUN_FLAGS,
                *extra_flags,
            ]
        )
    output = Path(f"results/results_S_{selection}-ucihar-{uid}-{method}.yaml")
    flags = [f"--match=ucihar-{uid}-{method}-[0-9]*", f"--selection={selection}", f"--output_file={output}"]
    main(["eval", *DIRECTORY_FLAGS, "--jobs=1", "--gpus=1", "--gpumem=0", *flags])
    return yaml.safe_load(output.read_text())


SLURM_JOBS = [
    *((method, "14", "19", "5_0", [1], "best_target") for method in ("vrada", "rdann", "daws", "dann")),
    ("none", "14", "19", "0", [1, 2, 3], "best_target"),
    ("daws", "3,14", "19", "7", [1], "best_target", ["--batch_division=sources"]),
    *((method, "3,14", "19", "7", [1], "best_target") for method in ("dann", "none")),
    ("none", "19", "", "u0", [1], "best_source"),
]


@pytest.mark.parametrize("job", SLURM_JOBS, ids=lambda job: "-".join(job[:3]))
def test_a_codats_slurm_job_writes_a_compatible_result_file(job, capsys, find_real_data):
    method, sources, target, uid, attempts, selection = job[:6]
    results = run_slurm_job(*job)
    assert capsys.readouterr().out.startswith("Debugging attempt: 1\nstep 1 took ")
    assert [result["seed"] for result in results] == attempts
    assert len(
        {read_checkpoint(result["modeldir"])["model_0/task_head/logits/kernel"] for result in results}
    ) == len(attempts)
    result = results[0]
    expected = {"dataset": "ucihar", "method": method, "sources": sources, "target": target, "uid": uid}
    assert (expected | {"source_feature_subset": "", "target_feature_subset": ""}).items() <= result[
        "config"
    ].items()
    assert 0 <= result["results"][f"accuracy_task/{'target' if target else 'source'}/validation"] <= 1
    assert np.isfinite(list(result["results"].values())).all()
    assert (result["selection"], result["split"], result["uses_target_labels"]) == (selection, "test", True)
    extra_loss = {"vrada": "vrnn", "daws": "weak"}.get(method, "total")
    assert f"loss/{extra_loss}/source/training" in result["results"]

    (sample,) = yaml.safe_load(
        find_real_data("codats-samples/results_example_best_target-ucihar-0-dann.yaml").read_text()
    )
    sample["results"] = {
        tag: value
        for tag, value in sample["results"].items()
        if (target or "/target/" not in tag) and (method != "none" or "domain" not in tag)
    }
    for expected_values, actual_values in (
        (sample, result),
        (sample["config"], result["config"]),
        (sample["results"], result["results"]),
    ):
        assert {key: type(actual_values.get(key)) for key in expected_values} == {
            key: type(value) for key, value in expected_values.items()
        }


def test_defaults_equal_those_of_codats(find_real_data):
    from advskm_tf.config import SETTINGS

    (sample,) = yaml.safe_load(
        find_real_data("codats-samples/results_example_best_target-ucihar-0-dann.yaml").read_text()
    )
    differing_names = {name for name, value in sample["config"].items() if SETTINGS[name].default != value}
    assert differing_names == {"dataset", "method", "sources", "target", "uid", "debugnum", "gpumem", "steps"}


def test_main_py_is_quiet_and_timing_prints_only_steps():
    process = run_python(
        ROOT / "main.py", *DEMO_FLAGS, *SHORT_RUN_FLAGS, "--steps=11", "--debugnum=1", "--time_training"
    )
    assert re.fullmatch(
        "Debugging attempt: 1\n" + "".join(rf"{n},[0-9.e-]+\n" for n in range(1, 13)), process.stdout
    )
    assert re.fullmatch(r"advskm on demo \(simulated\), 1 → 2: .*\n", process.stderr)
    assert [path.name for path in Path().iterdir()] == ["datasets"]


def test_the_flag_file_reproduces_the_run_and_parallel_jobs_give_equal_scores(capsys):
    main(["train", *DEMO_FLAGS, *SHORT_RUN_FLAGS, "--preset=fast"])
    assert re.search(r"last step on the valid split: source \S+%, target \S+%", capsys.readouterr().err)
    main(["train", "--flagfile=logs/demo-1to2-advskm/config.flags", "--uid=again"])
    run_python(ROOT / "main_eval.py", "--output_file=two.yaml", "--jobs=2", "--lr=5")
    first, second = yaml.safe_load(Path("two.yaml").read_text())
    assert first["results"] == second["results"]
    assert (first["uses_target_labels"], first["config"]["trim_time_steps"]) == (False, 8)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--dataset=har", "unknown data set 'har'; choose from demo, ucihar"),
        ("--sources=9", "unknown demo source '9'; choose from 1, 2, 3"),
        ("--target=0", "unknown demo target '0'; choose from 2, 3"),
        ("--target=1", "target 1 is also a source; choose from 2, 3"),
        ("--target=2,3", "one target"),
        ("--target=", "advskm needs a target"),
        ("--sources=1,1", "source 1 is named twice"),
        ("--method=advskn", "unknown method 'advskn'; choose from none, advskm"),
        ("--method=dann_gs", "dann_gs is not supported"),
        ("--model=timenet", "timenet is not supported"),
        ("--hda_l2=1", "not supported"),
        ("--stesp=3", "Unknown command line flag 'stesp'"),
        ("--steps=-1", "steps must be between 0"),
        ("--lr=nan", "lr must be between"),
        ("--train_batch=many", "train_batch"),
        ("--uid=../up", "cannot be part of a file name"),
        ("--source_feature_subset=0,3", "unknown channel 3"),
        ("--source_feature_subset=0,1", "128×2 and 128×3"),
        ("--trim_features=1 --source_feature_subset=0", "exclude each other"),
        ("--method=daws --target_proportions=1,x", "must be numbers"),
        ("--method=daws --target_proportions=1,1", "2 numbers for 5 classes"),
        ("--logdir=datasets/tfrecords/ucihar_3_test.tfrecord", "Not a directory"),
        ("steps=3", "unexpected argument"),
    ],
)
def test_an_invalid_flag_gives_a_one_line_error_and_creates_no_directory(flags, message):
    with pytest.raises(SystemExit) as exit_info:
        main(["train", *DEMO_FLAGS, *flags.split()])
    assert message in exit_info.value.code
    assert "\n" not in exit_info.value.code
    assert [path.name for path in Path().iterdir()] == ["datasets"]


def test_non_ascii_names_work_under_an_ascii_locale():
    x, domains = np.random.default_rng(0).normal(size=(40, 8, 1)), np.repeat(["André", "Zoë"], 20)
    np.savez("subjects.npz", x=x, y=np.arange(40) % 2, domain=domains)
    main(["import", "subjects.npz", "--name=subjects"])
    environment = os.environ | {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    flags = [
        "--dataset=subjects",
        "--sources=André",
        "--target=Zoë",
        "--method=none",
        "--model=mlp",
        *SHORT_RUN_FLAGS,
    ]
    subprocess.run([sys.executable, ROOT / "main.py", *flags], env=environment, check=True)
    assert Path("logs/subjects-AndrétoZoë-none/finished.txt").exists()


def test_the_commands_need_no_posix_only_name():
    script = """
import signal, sys, psutil
sys.modules["resource"] = None
del signal.SIGPIPE
from advskm_tf.cli.main import COMMANDS, main
for command in COMMANDS:
    main([command, "--help"])
class ClosedPipe:
    def write(self, text):
        raise BrokenPipeError
sys.stdout = ClosedPipe()
main(["--help"])
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, process.stderr) == (141, "")


def test_eval_fails_if_no_run_matches():
    with pytest.raises(SystemExit, match="no run in logs matches"):
        main(["eval", "--output_file=nothing.yaml"])
    assert not Path("nothing.yaml").exists()


def test_help_and_flag_errors_do_not_import_tensorflow():
    script = f"""
import contextlib, sys
from advskm_tf.cli.main import COMMANDS, main
for argv in [[command, "--help"] for command in COMMANDS] + [["train", *{DEMO_FLAGS}, "--sources=9"]]:
    with contextlib.suppress(SystemExit):
        main(argv)
sys.exit("tensorflow" in sys.modules or "sklearn" in sys.modules)
"""
    assert "--adv_steps" in run_python("-c", script).stdout


def test_import_flags_works_in_a_script_with_its_own_flags_and_datasets_package():
    Path("datasets/__init__.py").write_text("raise ImportError('this is the other datasets')")
    script = f"""
import sys
sys.path.append({str(ROOT)!r})
from absl.flags import DEFINE_integer, FLAGS
import advskm_tf.runs.train
assert "steps" not in FLAGS
DEFINE_integer("mine", 0, "")
import flags
FLAGS(sys.argv)
print(FLAGS.mine, flags.config().steps, flags.config().model)
"""
    assert (
        run_python("-c", script, *DEMO_FLAGS, "--preset=fast", "--steps=30000", "--mine=4").stdout
        == "4 30000 fcn_small\n"
    )
