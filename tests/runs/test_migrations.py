"""What users stored with a release keeps opening. Never regenerate a sample; add one for each format.

Both archives were written by release 0.1.0 from simulated recordings.

- format-1.tar.xz holds an imported data set, two runs on it, and their predictions.
- format-1-families.tar.xz holds an imported data set, finished runs of every method family and backbone,
  interrupted runs, a sweep, pickled estimators and a saved `SpectralMMD`. `expected.json` has what that
  release computed from them. To make the archive small, each weight matrix repeats its first 211 values,
  unused best checkpoints are omitted, and the sweep's features are subsampled.
"""

import json
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from advskm_tf import SpectralMMD
from advskm_tf.backend import keras
from advskm_tf.cli.main import main
from advskm_tf.networks.factory import ComputePolicy
from advskm_tf.plus.model import PlusModel
from advskm_tf.runs.directory import RunDirectory
from advskm_tf.runs.evaluate import evaluate_run
from advskm_tf.runs.stored_models import load_run
from advskm_tf.training.ensemble import Ensemble
from tests.run_files import list_checkpoint_numbers, read_directory_content

STORED = Path(__file__).parents[1] / "stored"
FINISHED_UIDS = (
    *("none", "advskm", "advskm_plus", "ddc", "smd2", "mg", "dann", "dann_linear", "daws", "rdann", "vrada"),
    *("fcn", "lstmfcn", "resnet", "inceptiontime", "mlp"),
)


def extract_archive(name, directory):
    with tarfile.open(STORED / name) as archive:
        archive.extractall(directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    return extract_archive("format-1-families.tar.xz", tmp_path_factory.mktemp("format-1"))


@pytest.fixture
def expected(samples, monkeypatch):
    monkeypatch.chdir(samples)
    return json.loads(Path("expected.json").read_bytes())


def predict_probabilities(run_name, *flags):
    main(["predict", f"--run={run_name}", "probe.csv", "--output=predictions.csv", *flags])
    return pl.read_csv("predictions.csv").select("^p_.*$").to_numpy()


@pytest.mark.parametrize("uid", FINISHED_UIDS)
def test_a_finished_run_predicts_and_scores_as_before(expected, uid):
    (logdir,) = Path("logs").glob(f"pumps-{uid}-*")
    directory, stored = RunDirectory.from_logdir(logdir), expected["runs"][logdir.name]
    before = read_directory_content(directory.logdir) | read_directory_content(directory.modeldir)
    for selection in stored.keys() - {"scores"}:
        actual = predict_probabilities(logdir.name, f"--selection={selection}")
        np.testing.assert_allclose(actual, stored[selection], atol=1e-5)
    scores = evaluate_run(directory, "last")["results"]
    assert {tag: scores[tag] for tag in stored["scores"]} == pytest.approx(
        stored["scores"], rel=1e-4, abs=1e-6
    )
    assert read_directory_content(directory.logdir) | read_directory_content(directory.modeldir) == before


def test_a_finished_run_exports(expected):
    main(["export", "--run=pumps-advskm_plus-advskm_plus", "--output=model.keras"])
    windows = pl.read_csv("probe.csv").select("x", "y", "z").to_numpy().reshape(-1, 16, 3)
    stored = expected["runs"]["pumps-advskm_plus-advskm_plus"]["last"]
    np.testing.assert_allclose(keras.saving.load_model("model.keras")(windows), stored, atol=1e-5)


@pytest.mark.parametrize("method", ["none", "advskm", "ddc", "dann", "vrada"])
def test_an_interrupted_run_resumes_with_its_original_command(expected, method):
    run_name = f"pumps-stopped_{method}-{method}"
    stored = expected["interrupted"][run_name]
    np.testing.assert_allclose(predict_probabilities(run_name), stored["stopped"], atol=1e-5)
    main(stored["command"].split())
    change = np.abs(np.subtract(stored["resumed"], stored["stopped"])).max()
    np.testing.assert_allclose(predict_probabilities(run_name), stored["resumed"], atol=0.05 * change)
    if method == "advskm":
        # The run is now in format 2, and still keeps the defaults of format 1.
        main(stored["command"].split())
        assert not load_run(RunDirectory.from_logdir(Path("logs", run_name))).config.bounded_kernel
        with pytest.raises(SystemExit, match="bounded_kernel was False and is now True"):
            main([*stored["command"].split(), "--bounded_kernel"])


def test_an_interrupted_advskm_plus_network_predicts_and_its_command_fits_it_anew(expected):
    run_name = "pumps-stopped_advskm_plus-advskm_plus"
    stored, checkpoints = expected["interrupted"][run_name], read_directory_content(Path("models", run_name))
    np.testing.assert_allclose(predict_probabilities(run_name), stored["stopped"], atol=1e-5)
    for _ in range(2):
        main(stored["command"].split())
    assert isinstance(load_run(RunDirectory.from_logdir(Path("logs", run_name))).model, PlusModel)
    assert checkpoints.items() <= read_directory_content(Path("models", run_name)).items()


@pytest.mark.parametrize("method", ["advskm_plus", "vrada"])
def test_a_finished_run_adapts(expected, method, tmp_path):
    directories = [f"--logdir={tmp_path}", f"--run=logs/pumps-{method}-{method}", "--pool", "--uid=new"]
    main(["adapt", *directories, "probe.csv"])
    main(["predict", f"--run={tmp_path}/pumps-new-{method}", "probe.csv", "--output=predictions.csv"])
    assert pl.read_csv("predictions.csv")["novelty"].is_finite().all()


def test_a_sweep_is_complete_and_reports_the_kernel_that_it_used(expected, tmp_path, capsys):
    stored = expected["sweep"]
    shutil.copytree("sweep", tmp_path / "sweep")
    main([*stored["command"].split(), f"--outdir={tmp_path / 'sweep'}"])
    assert "2 finished and 0 to do" in capsys.readouterr().err
    main(["report", str(tmp_path / "sweep"), "--notsne"])
    runs = pl.read_csv(tmp_path / "sweep/tables/runs.csv")
    stored_runs = pl.DataFrame(stored["runs"]).drop("method")
    assert runs[stored_runs.columns].to_dicts() == stored_runs.to_dicts()
    assert runs["method"][0] == "none"
    assert "bounded_kernel=False" in runs["method"][-1]


@pytest.mark.parametrize("method", ["advskm_plus", "advskm", "dann"])
def test_a_pickled_estimator_predicts_as_before(expected, method):
    stored, target = expected["estimators"][method], np.load("arrays.npz")["target"]
    estimator = pickle.loads(Path(f"{method}.pickle").read_bytes())
    np.testing.assert_allclose(estimator.predict_proba(target[::5]), stored["probabilities"], atol=1e-5)
    np.testing.assert_allclose(estimator.transform(target[:1]), stored["features"], atol=1e-4)
    assert (estimator.config_.method, estimator.config_.bounded_kernel) == (method, method == "dann")
    if estimator.run_folder_:
        model = load_run(RunDirectory.from_logdir(estimator.run_folder_)).model
        np.testing.assert_allclose(
            model.predict_probabilities(target[::5]), stored["probabilities"], atol=1e-5
        )


def test_a_saved_spectral_mmd_keeps_the_unbounded_kernel(expected):
    arrays = np.load("arrays.npz")
    features = [window.reshape(-1, 6).astype("f") for window in (arrays["x"][0], arrays["target"][15])]
    source, target = keras.Input((6,)), keras.Input((6,))
    rebuilt = keras.Model([source, target], SpectralMMD(width=8, seed=3)(source, target))
    rebuilt.load_weights("mmd.weights.h5")
    for model in (keras.saving.load_model("mmd.keras"), rebuilt):
        assert float(model(features)) == pytest.approx(expected["mmd"], rel=1e-5)


@pytest.mark.parametrize(("method", "last_checkpoint"), [("advskm", 41), ("advskm_plus", 40)])
def test_a_finished_run_can_be_trained_further(method, last_checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(extract_archive("format-1.tar.xz", tmp_path))
    run_name = f"pumps-oldtonew-{method}"
    main(["predict", f"--run={run_name}", "pumps.csv", "--output=actual.csv"])
    actual, stored = (pl.read_csv(path)["p_idle", "p_worn"] for path in ("actual.csv", f"{method}.csv"))
    np.testing.assert_allclose(actual, stored, atol=1e-4)
    main(["train", f"--flagfile=logs/{run_name}/config.flags", "--steps=41", "--ignore_old_config"])
    assert list_checkpoint_numbers(tmp_path / "models" / run_name) == [last_checkpoint]


@pytest.mark.parametrize(
    "settings",
    [{"model": model} for model in ("lstmfcn", "resnet", "inceptiontime")],
)
def test_branched_networks_order_their_variables_alike_on_every_device(create_config, task, settings):
    """Positions in a format-1 checkpoint are matched with this order, whichever device resumes the run."""
    stock, cpu, gpu = (
        list(Ensemble(create_config(**settings), task.input_spec, ComputePolicy(device=device)).get_weights())
        for device in ("stock", "cpu", "gpu")
    )
    assert stock == cpu == gpu
