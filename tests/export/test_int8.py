import json
import shutil
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from ai_edge_litert.interpreter import Interpreter

from advskm_tf.cli.main import main
from advskm_tf.export import distillation, formats
from tests.signals import simulate_windows

CLASSES = ["naïve", 'say "*/"??/', "back\\slash\n1"]
# The channels have very different units.
SCALE, OFFSET = np.float32([1, 0.001, 40]), np.float32([0, 0, 101_325])
FLAGS_BY_UID = {
    "plus": "--method=advskm_plus",
    "small": "--method=coral --preset=fast --steps=40 --ensemble=2 --trim_time_steps=40 "
    "--source_feature_subset=0,1 --target_feature_subset=0,1",
    "mlp": "--method=dann --model=mlp --steps=20 --lr=0.001",
    "rdann": "--method=rdann --steps=0",
}
TEST_WINDOWS = simulate_windows(seed=2).x * SCALE + OFFSET


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    with chdir(directory := tmp_path_factory.mktemp("int8")):
        windows = [simulate_windows((50, 50, 50), seed) for seed in (0, 1)]
        x, y = (np.concatenate([getattr(part, name) for part in windows]) for name in "xy")
        arrays = {"domain": np.repeat(["a", "b"], 150), "class_names": CLASSES, "sample_rate": 12.5}
        np.savez("all.npz", x=x * SCALE + OFFSET, y=y, **arrays)
        np.savez("test.npz", x=TEST_WINDOWS)
        main(["import", "all.npz", "--name=own"])
        for uid, flags in FLAGS_BY_UID.items():
            names = ["--dataset=own", "--sources=a", "--target=b", f"--uid={uid}"]
            main(
                [
                    "train",
                    *names,
                    "--log_train_steps=0",
                    "--log_val_steps=0",
                    "--train_batch=32",
                    *flags.split(),
                ]
            )
    return directory


@pytest.fixture
def export(run_directory, monkeypatch, tmp_path):
    monkeypatch.chdir(run_directory)
    monkeypatch.setattr(distillation, "_STEP_COUNT", 150)
    monkeypatch.setattr(distillation, "_TRANSFER_WINDOW_COUNT", 1000)

    def run_export_command(uid, name, *arguments):
        main(
            [
                "export",
                f"--run={next(Path('logs').glob(f'own-{uid}-*'))}",
                f"--output={tmp_path / name}",
                *arguments,
            ]
        )
        return tmp_path / name

    return run_export_command


def predict_classes(uid, tmp_path):
    main(
        [
            "predict",
            f"--run={next(Path('logs').glob(f'own-{uid}-*'))}",
            "test.npz",
            f"--output={tmp_path}/p.csv",
        ]
    )
    return pl.read_csv(tmp_path / "p.csv").select("^p_.*$").to_numpy().argmax(1)


@pytest.mark.parametrize("uid", ["plus", "small", "mlp"])
def test_an_int8_model_agrees_with_the_run_in_litert_and_in_the_micro_interpreter(
    export, uid, tmp_path, capsys
):
    micro = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
    path = export(uid, "model.tflite", "--format=tflite", "--quantize=int8")
    metadata, expected = json.loads(Path(f"{path}.json").read_text()), predict_classes(uid, tmp_path)
    assert metadata["distilled"] == (uid == "plus") == ("distilled" in capsys.readouterr().err)
    assert len(set(expected)) == 3
    windows = np.float32(TEST_WINDOWS - metadata["channel_offsets"])
    interpreter = Interpreter(str(path))
    probabilities = interpreter.get_signature_runner()(windows=windows)["output_0"]
    assert np.mean(probabilities.argmax(1) == expected) > 0.9
    # The input, its two scaling steps with their constants, and the output.
    assert sum(tensor["dtype"] == np.float32 for tensor in interpreter.get_tensor_details()) == 6
    device = micro.Interpreter.from_file(str(path), arena_size=metadata["arena_bytes"])
    for window, row in zip(windows[::9], probabilities[::9], strict=True):
        device.set_input(window[None], 0)
        device.invoke()
        np.testing.assert_allclose(device.get_output(0)[0], row, atol=0.1)


@pytest.mark.parametrize(("name", "compiler"), [("1 model.h", "cc"), ("model.c", "c++")])
def test_the_c_source_compiles_and_holds_the_model_and_the_names(export, name, compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"needs {compiler}")
    path = export("mlp", name, "--format=c", "--distill")
    prefix = "model_1_model" if name.endswith(".h") else "model"
    (tmp_path / "main.c").write_text(
        f"""#include <stdio.h>
#include "{path.stem}.h"
int main(void) {{
  printf("%s|%s|%d|%g|%s|", {prefix}_class_names[0], {prefix}_class_names[1], {prefix.upper()}_WINDOW_LENGTH,
         {prefix.upper()}_SAMPLE_RATE_HZ, {prefix}_ops[0]);
  fwrite({prefix}_model, 1, {prefix.upper()}_MODEL_SIZE, stdout);
  return (size_t){prefix}_model % 16 != 0;
}}
"""
    )
    sources = [tmp_path / "main.c", *([path] if name.endswith(".c") else [])]
    subprocess.run([compiler, "-Wall", "-Werror", *sources, "-o", tmp_path / "main"], check=True)
    *texts, content = subprocess.check_output(tmp_path / "main").split(b"|", 5)
    assert [text.decode() for text in texts] == [*CLASSES[:2], "48", "12.5", "ADD"]
    assert Interpreter(model_content=content).get_signature_runner()(windows=TEST_WINDOWS)[
        "output_0"
    ].shape == (90, 3)


def test_int8_takes_a_recording_if_the_data_set_is_absent(export):
    arguments = "small", "model.tflite", "--format=tflite", "--quantize=int8", "--datadir=absent"
    with pytest.raises(SystemExit, match="name a recording"):
        export(*arguments)
    assert export(*arguments, "test.npz").exists()


@pytest.mark.parametrize(
    ("uid", "name", "flags", "message"),
    [
        ("rdann", "m.h", "--format=c", "--distill exports"),
        ("plus", "m.onnx", "--format=onnx --quantize=int8", "needs --format=tflite"),
        ("plus", "m.tflite", "--format=tflite --distill", "needs --quantize"),
        ("plus", "m.txt", "--format=c", "must end in .h or .c"),
    ],
)
def test_invalid_requests_are_reported(export, uid, name, flags, message):
    with pytest.raises(SystemExit, match=message):
        export(uid, name, *flags.split())


def test_a_missing_converter_names_its_extra(export, monkeypatch):
    monkeypatch.setitem(sys.modules, "tf2onnx", None)
    with pytest.raises(SystemExit, match=r"pip install 'advskm-tf\[onnx\]'"):
        export("mlp", "m.onnx", "--format=onnx")


def test_a_lossless_format_that_disagrees_fails_and_writes_nothing(export, monkeypatch, tmp_path):
    load_tflite = formats.load_tflite
    monkeypatch.setattr(formats, "load_tflite", lambda content: lambda x: load_tflite(content)(x)[:, ::-1])
    with pytest.raises(SystemExit, match="differ from the run's"):
        export("small", "m.tflite", "--format=tflite")
    assert not list(tmp_path.iterdir())


def test_commands_that_do_not_train_a_network_do_not_load_tensorflow(export, tmp_path):
    commands = [
        f"import all.npz --name=other --datadir={tmp_path}",
        "prepare --dataset=demo",
        *(
            f"predict --run=own-{name} test.npz --output={tmp_path}/p.csv"
            for name in ("small-coral", "rdann-rdann")
        ),
        f"suggest --run=own-small-coral test.npz --output={tmp_path}/labels.csv",
        f"train --dataset=own --sources=a --target=b --method=advskm_plus "
        f"--logdir={tmp_path} --modeldir={tmp_path}",
        "report logs --notsne",
    ]
    code = f"import sys; from advskm_tf.cli.main import main\nfor c in {commands}: main(c.split())\n"
    subprocess.run([sys.executable, "-c", code + "assert 'tensorflow' not in sys.modules"], check=True)
