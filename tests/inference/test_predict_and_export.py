"""`advskm predict` and `advskm export`, on runs whose data set has since been deleted."""

import errno
import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from advskm_tf.backend import keras
from advskm_tf.cli.main import main
from advskm_tf.data import catalog
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.evaluate import evaluate_run
from tests.run_files import read_directory_content

WINDOW_LENGTH, CHANNELS, CLASSES = 16, ["x", "y", "z", "pressure"], ["-1", "=1+1", "calm"]
QUICK_FLAGS = ["--train_batch=8", "--log_train_steps=0"]
FLAGS_BY_UID = {
    "plus": "--method=advskm_plus --steps=30 --log_val_steps=0 --train_batch=32",
    "trimmed": "--method=dann --model=mlp --steps=3 --lr=0.001 --ensemble=2 --moving_average "
    "--trim_time_steps=10 --source_feature_subset=0,1 --target_feature_subset=2,0",
    **{model: f"--method=none --model={model} --steps=0" for model in ("lstmfcn", "resnet", "inceptiontime")},
    **{method: f"--method={method} --steps=0" for method in ("rdann", "vrada")},
    # The four other recent methods export the same network as acon.
    **{method: f"--method={method} --steps=1" for method in ("raincoat", "acon")},
    "padded": "--method=dann_pad --preset=fast --steps=1 "
    "--source_feature_subset=0,1,2 --target_feature_subset=3",
}
FORMATS = ("keras", "savedmodel", "tflite", "onnx")

# Runs in a process in which the package cannot be imported.
LOAD_EXPORTS_SCRIPT = """
import sys
sys.modules["advskm_tf"] = None
import keras, numpy as np, onnxruntime, tensorflow as tf
from ai_edge_litert.interpreter import Interpreter

x, outputs = np.load("x.npy"), {}
for path in sys.argv[1:]:
    if path.endswith(".keras"):
        outputs[path] = keras.saving.load_model(path)(x)
    elif path.endswith(".savedmodel"):
        model = tf.saved_model.load(path)
        outputs[path] = model.serve(x)
    elif path.endswith(".onnx"):
        outputs[path] = onnxruntime.InferenceSession(path).run(["output_0"], {"windows": x})[0]
    else:
        assert b"Flex" not in open(path, "rb").read()
        runner = Interpreter(path).get_signature_runner()
        has_fixed_batch = runner.get_input_details()["windows"]["shape_signature"][0] == 1
        batches = x[:, None] if has_fixed_batch else [x]
        outputs[path] = np.concatenate([runner(windows=batch)["output_0"] for batch in batches])
np.savez("outputs.npz", **outputs)
"""


def create_recording(domain, seed):
    rng, row = np.random.default_rng(seed), np.arange(30 * WINDOW_LENGTH)
    label = row // (10 * WINDOW_LENGTH)
    signals = np.sin(row * (label + 1) * 0.6) + rng.normal(0, 0.2, (4, len(row)))
    signals[3] = 101_325 + 40 * signals[3]
    columns = {"subject": domain, "time": row / 10, **dict(zip(CHANNELS, signals, strict=True))}
    return pl.DataFrame({**columns, "state": np.array(CLASSES)[label]})


def extract_windows(frame):
    return frame[CHANNELS].to_numpy().astype(np.float32).reshape(-1, WINDOW_LENGTH, len(CHANNELS))


def find_logdir(uid):
    return next(Path("logs").glob(f"own-{uid}-*"))


@pytest.fixture(scope="module")
def trained_runs(tmp_path_factory):
    """Train every run and delete the data. Return the directory, and the plus run's test split and scores."""
    directory = tmp_path_factory.mktemp("trained")
    with chdir(directory):
        pl.concat([create_recording("a", 0), create_recording("b", 1)]).write_csv("all.csv")
        flags = "--name=own --domain_column=subject --label_column=state --sensors=x,y,z"
        main(["import", "all.csv", f"--window={WINDOW_LENGTH}", *flags.split()])
        for uid, flags in FLAGS_BY_UID.items():
            main(
                [
                    "train",
                    "--dataset=own",
                    "--sources=a",
                    "--target=b",
                    f"--uid={uid}",
                    *QUICK_FLAGS,
                    *flags.split(),
                ]
            )
        dataset_info = catalog.get_dataset_info("own", "datasets")
        test_windows = catalog.load_domain(dataset_info, "b", "datasets", is_target=True)["test"]
        results = evaluate_run(RunDirectory.from_logdir(find_logdir("plus")), "last")["results"]
        shutil.rmtree("datasets")
    return directory, test_windows, results


@pytest.fixture
def predict_table(trained_runs, monkeypatch, tmp_path):
    monkeypatch.chdir(trained_runs[0])

    def run_predict_command(data, *flags, uid="plus"):
        if isinstance(data, pl.DataFrame):
            data.write_csv(tmp_path / "in.csv")
            data = tmp_path / "in.csv"
        main(["predict", f"--run={find_logdir(uid).name}", str(data), f"--output={tmp_path}/out.csv", *flags])
        return pl.read_csv(tmp_path / "out.csv", schema_overrides={"class": pl.String})

    return run_predict_command


def get_probabilities(table):
    return table.select("^p_.*$").to_numpy()


def test_every_export_matches_predict_without_the_package(predict_table, tmp_path):
    frame, expected = create_recording("c", 2), {}
    np.save(tmp_path / "x.npy", extract_windows(frame))
    for uid in FLAGS_BY_UID:
        predicted = get_probabilities(predict_table(frame, uid=uid))
        assert predicted.std(0).max() > 3e-4
        for export_format in FORMATS:
            command = [
                "export",
                f"--run={find_logdir(uid)}",
                f"--format={export_format}",
                f"--output={tmp_path}/{uid}.{export_format}",
            ]
            main(command)
            expected[f"{uid}.{export_format}"] = predicted
    subprocess.run([sys.executable, "-c", LOAD_EXPORTS_SCRIPT, *expected], cwd=tmp_path, check=True)
    actual = np.load(tmp_path / "outputs.npz")
    for name, predicted in expected.items():
        np.testing.assert_allclose(actual[name], predicted, atol=1e-4, rtol=0, err_msg=name)
        metadata = json.loads((tmp_path / f"{name}.json").read_text())
        assert metadata["sample_rate"] == 10
        assert (metadata["class_names"], metadata["channel_names"], metadata["window"]) == (
            CLASSES,
            CHANNELS,
            WINDOW_LENGTH,
        )


def test_a_failed_export_changes_no_file_and_a_successful_one_removes_partial_files(
    trained_runs, monkeypatch, tmp_path
):
    def export_model(uid):
        main(["export", f"--run={find_logdir(uid)}", f"--output={tmp_path}/model.keras"])

    def save_partially(model, path):
        path.write_bytes(b"incomplete")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.chdir(trained_runs[0])
    export_model("trimmed")
    previous_content = read_directory_content(tmp_path)
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space left on device"):
        patch.setattr(keras.Model, "save", save_partially)
        export_model("lstmfcn")
    assert read_directory_content(tmp_path) == previous_content

    # A partial file is abandoned once the process in its name has exited.
    script = "import pathlib, advskm_tf.utils.files as files; files.get_partial_path(pathlib.Path()).touch()"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert any(tmp_path.glob(".partial-*"))
    export_model("lstmfcn")
    assert {path.name for path in tmp_path.iterdir()} == {"model.keras", "model.keras.json"}
    assert all(path.read_bytes() != content for path, content in previous_content.items())


def test_predict_uses_the_model_that_was_scored(predict_table, trained_runs, tmp_path):
    _, test_windows, results = trained_runs
    np.savez(tmp_path / "test.npz", x=test_windows.x)
    predicted = get_probabilities(predict_table(tmp_path / "test.npz"))
    cross_entropy = -np.log(predicted[np.arange(len(test_windows)), test_windows.y]).mean()
    assert cross_entropy == pytest.approx(results["loss/task/target/validation"], abs=1e-4)


def test_predictions_have_start_and_class_columns_and_escape_formulas(predict_table):
    table = predict_table(create_recording("@home", 2))
    assert table.columns == ["domain", "start", "time", "class", "p_-1", "p_=1+1", "p_calm", "novelty"]
    assert table["start"].to_list() == list(range(0, 30 * WINDOW_LENGTH, WINDOW_LENGTH))
    assert table["time"].to_list() == [start / 10 for start in table["start"]]
    assert table["class"].to_list() == ["-1"] * 10 + ["'=1+1"] * 10 + ["calm"] * 10
    assert set(table["domain"]) == {"'@home"}


def test_a_prediction_depends_only_on_its_window(predict_table):
    frame = create_recording("c", 2)
    expected = get_probabilities(predict_table(frame))
    single_window = frame.slice(3 * WINDOW_LENGTH, WINDOW_LENGTH).select(
        pl.col(name).alias(name.upper()) for name in CHANNELS[::-1]
    )
    np.testing.assert_allclose(
        get_probabilities(predict_table(single_window, "--domain_column=")), expected[3:4], atol=2e-6
    )
    overlapping = predict_table(frame.with_columns(state=pl.int_range(len(frame))), "--stride=8")
    np.testing.assert_allclose(get_probabilities(overlapping)[::2], expected, atol=2e-6)


def test_windows_do_not_cross_gaps_domains_or_files(predict_table, tmp_path):
    first, second = create_recording("c", 2).head(40), create_recording("d", 3).head(20)
    pl.concat([first.head(18), first.tail(20), second]).write_csv(tmp_path / "one.csv")
    second.write_parquet(tmp_path / "two.parquet")
    table = predict_table(tmp_path / "one.csv", str(tmp_path / "two.parquet"))
    assert table.select("domain", "start").rows() == [("c", 0), ("c", 18), ("d", 38), ("d", 0)]
    assert table["file"][-1].endswith("two.parquet")


@pytest.mark.parametrize(("rate_factor", "time_unit"), [(0.5, 1), (3, 1), (1, 1000), (2, 1000)])
def test_another_rate_or_time_unit_gives_the_same_classes(predict_table, rate_factor, time_unit):
    row = np.arange(0, 30 * WINDOW_LENGTH + 2, 1 / rate_factor)
    # The third class is above the Nyquist frequency of half the rate.
    label = (row >= 10 * WINDOW_LENGTH).astype(int)
    signal = np.sin(row * (label + 1) * 0.6)
    columns = {
        "subject": "c",
        "time": row / 10 * time_unit,
        **dict.fromkeys("xyz", signal),
        "pressure": 101_325 + 40 * signal,
    }
    assert (
        predict_table(pl.DataFrame(columns), "--nounknown")["class"].to_list() == ["-1"] * 10 + ["'=1+1"] * 20
    )


def test_a_file_may_lack_the_domain_column_only_if_its_times_show_one_machine(predict_table):
    first, second = create_recording("c", 2), create_recording("d", 3)
    assert len(predict_table(first.drop("subject"))) == 30
    for frame in (
        pl.concat([first, second]).sort("time", maintain_order=True),
        pl.concat([first, second.with_columns(pl.col("time") + 0.05)]).sort("time"),
        first.drop("time"),
    ):
        with pytest.raises(SystemExit, match="lacks the import's domain column 'subject'"):
            predict_table(frame.drop("subject"))


def test_other_units_are_refused(predict_table):
    frame = create_recording("c", 2)
    for names, factor in ((["x", "y", "z"], 1 / 9.81), (["x", "y", "z"], 9.81), (["pressure"], 0.01)):
        converted = frame.with_columns(pl.col(names) * factor)
        with pytest.raises(SystemExit, match=f"domain c: the RMS of .*{names[-1]} is"):
            predict_table(converted)
    assert len(predict_table(converted, "--nocheck_scale")) == 30


def test_a_model_of_a_built_in_dataset_accepts_untrimmed_windows(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    flags = "--dataset=demo --sources=1 --method=none --model=mlp --steps=0 --trim_time_steps=9 --uid=a"
    main(["train", *flags.split(), *QUICK_FLAGS])
    x = catalog.load_domain(catalog.get_dataset_info("demo", "."), "2", ".")["test"].x[:5]
    np.savez("x.npz", x=x)
    capsys.readouterr()
    main(["predict", "--run=demo-a-none", "x.npz"])
    predicted = get_probabilities(pl.read_csv(capsys.readouterr().out.encode()))
    main(["export", "--run=demo-a-none"])
    np.testing.assert_allclose(keras.saving.load_model("exports/demo-a-none.keras")(x), predicted, atol=1e-5)


def test_a_run_detects_reimported_data_and_still_predicts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    import_arguments = f"import a.csv --name=own --label_column=state --window={WINDOW_LENGTH}".split()
    train_arguments = [
        "train",
        "--dataset=own",
        "--sources=a",
        "--method=none",
        "--model=mlp",
        "--steps=0",
        *QUICK_FLAGS,
    ]
    create_recording("a", 0).write_csv("a.csv")
    main(import_arguments)
    main(train_arguments)
    main(["predict", "--run=own-ua-none", "a.csv", "--output=before.csv"])
    for change in ("--sensors=x,y,z", "--stride=5"):
        main([*import_arguments, change])
        with pytest.raises(SystemExit, match="its data has changed"):
            main(train_arguments)
    main(["predict", "--run=own-ua-none", "a.csv", "--output=after.csv"])
    assert Path("after.csv").read_text() == Path("before.csv").read_text()


def test_invalid_arguments_are_reported_and_overwrite_nothing(predict_table, tmp_path):
    frame = create_recording("c", 2)
    for data, flags, message in [
        (frame.drop("z"), [], "no column 'z'"),
        (frame.head(5), [], "no window of 16"),
        (frame, ["--time_column=clock"], "no column 'clock'"),
        (frame, ["--run=nothing"], "no run 'nothing'; logs holds own-acon-acon"),
        (frame, [f"--output={tmp_path}/in.csv"], "other than the recordings"),
    ]:
        with pytest.raises(SystemExit, match=message):
            predict_table(data, *flags)
    export_arguments = ["export", f"--run={find_logdir('plus')}"]
    with pytest.raises(SystemExit, match="something other than a SavedModel"):
        main([*export_arguments, "--format=savedmodel", f"--output={tmp_path}"])
    with pytest.raises(SystemExit, match=r"must end in \.tflite"):
        main([*export_arguments, "--format=tflite", f"--output={tmp_path}/in.csv"])
    assert (tmp_path / "in.csv").read_text() == frame.write_csv()
