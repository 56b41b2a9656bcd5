"""Format 2: self-contained models, named variables, and the detection of damaged or newer files."""

import pickle
import pickletools
import shutil
from dataclasses import replace

import numpy as np
import pytest
import yaml

from advskm_tf import AdvSKMClassifier, registry
from advskm_tf.backend import keras
from advskm_tf.config import Config
from advskm_tf.data import catalog
from advskm_tf.evaluation.selection import SELECTIONS
from advskm_tf.export.exporter import export_run
from advskm_tf.export.options import ExportOptions
from advskm_tf.runs.checkpoints import restore_checkpoint, save_checkpoint
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.evaluate import evaluate_run
from advskm_tf.runs.events import read_scalars
from advskm_tf.runs.stored_models import load_run
from advskm_tf.runs.train import train
from advskm_tf.utils.errors import UserError
from tests.conftest import SMALL_RUN_SETTINGS
from tests.run_files import read_checkpoint


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    root = tmp_path_factory.mktemp("finished")
    directories = {"logdir": str(root / "logs"), "modeldir": str(root / "models")}
    return train(Config.create(**SMALL_RUN_SETTINGS | directories | {"log_val_steps": 2}))


@pytest.fixture
def directory(finished_run, tmp_path):
    """A copy of the finished run."""
    logdir = finished_run.directory.logdir
    shutil.copytree(logdir.parents[1], tmp_path, dirs_exist_ok=True)
    return RunDirectory.from_logdir(tmp_path / "logs" / logdir.name)


def test_a_finished_run_needs_neither_checkpoints_nor_method_code(finished_run, directory, monkeypatch):
    for path in directory.modeldir.rglob("ckpt-*"):
        path.unlink()
    monkeypatch.delattr(registry, "import_object")
    results = {selection: evaluate_run(directory, selection, test=False) for selection in SELECTIONS}
    assert {tag: results["last"]["results"][tag] for tag in finished_run.scores} == pytest.approx(
        finished_run.scores, rel=1e-4
    )
    for side in ("source", "target"):
        result = results[f"best_{side}"]
        assert result["results"][f"accuracy_task/{side}/validation"] == result["max_accuracy"]
    export_run(directory, ExportOptions("keras", directory.logdir / "model.keras"))
    x = catalog.load_domain(catalog.get_dataset_info("demo", "."), "2", ".")["test"].x
    expected = load_run(directory).model.predict_probabilities(x[:, :16])
    np.testing.assert_allclose(
        keras.saving.load_model(directory.logdir / "model.keras")(x), expected, atol=1e-6
    )


def test_further_training_replaces_the_inference_model(directory):
    paths = {"logdir": str(directory.logdir.parent), "modeldir": str(directory.modeldir.parent)}
    train(replace(directory.read_config(), steps=8, ignore_old_config=True, **paths))
    assert [path.name for path in directory.modeldir.glob("*.keras")] == ["inference-8.keras"]


def test_checkpoint_variables_have_path_names(directory):
    assert {
        "global_step",
        "model_0/backbone/block_0/conv/kernel",
        "model_0/backbone/block_2/batch_norm/moving_variance",
        "model_0/kernel/layer_1/offset",
        "optimizer_0/main/iterations",
        "optimizer_0/main/task_head/logits/bias/velocity",
        "optimizer_0/kernel/kernel/layer_0/projection/momentum",
    } <= read_checkpoint(directory.modeldir).keys()


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ({"a": (2,)}, "unknown variable model_0/b"),
        ({"a": (2,), "b": (2,), "c": (2,)}, "lacks the variable model_0/c"),
        ({"a": (2,), "b": (3,)}, r"model_0/b has the shape \(2,\), not \(3,\)"),
    ],
)
def test_a_checkpoint_of_another_model_is_rejected_before_any_assignment(tmp_path, shapes, message):
    save_checkpoint(tmp_path, 0, {"model_0/a": np.ones(2, "f"), "model_0/b": np.ones(2, "f")})
    variables = {f"model_0/{name}": keras.Variable(np.zeros(shape, "f")) for name, shape in shapes.items()}
    with pytest.raises(UserError, match=message):
        restore_checkpoint(tmp_path, 0, variables)
    assert not variables["model_0/a"].numpy().any()


@pytest.mark.parametrize("file_name", ["config.yaml", "run.yaml"])
def test_a_file_truncated_at_any_line_is_reported(directory, file_name):
    path = directory.logdir / file_name
    lines = path.read_text().splitlines(keepends=True)
    for line_count in range(len(lines)):
        path.write_text("".join(lines[:line_count]))
        with pytest.raises(UserError, match=f"{file_name} is damaged"):
            load_run(directory)


def test_a_truncated_event_file_gives_its_complete_events(directory):
    tag, (path,) = "accuracy_task/target/validation", directory.logdir.glob("events.*")
    complete, content = read_scalars(directory.logdir, tag), path.read_bytes()
    assert [step for step, _ in complete] == [1, 3, 5, 7]
    path.write_bytes(content[: len(content) * 5 // 8])
    assert read_scalars(directory.logdir, tag) == complete[:2]


def test_a_newer_run_is_rejected(directory):
    path = directory.logdir / "run.yaml"
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"format_version": 3}))
    with pytest.raises(UserError, match="newer version"):
        load_run(directory)


def test_a_pickle_refers_to_no_internal_name_and_has_a_version(task):
    estimator = AdvSKMClassifier("ddc", steps=0).fit(
        task.sources[0].x, task.sources[0].y, X_target=task.target
    )
    arguments = [argument for _, argument, _ in pickletools.genops(pickle.dumps(estimator))]
    module_names = [name for name in arguments if isinstance(name, str) and name.startswith("advskm_tf")]
    assert module_names == ["advskm_tf.estimator"]
    with pytest.raises(UserError, match="newer version"):
        AdvSKMClassifier().__setstate__(estimator.__getstate__() | {"format_version": 3})
