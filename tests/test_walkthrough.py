"""The examples in the docs, run as they are written."""

import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from advskm_tf.cli.main import main
from advskm_tf.export import distillation

DOCS = Path(__file__).parents[1] / "docs"


def run_examples(page, heading="# ", block_count=None):
    namespace, text = {}, (DOCS / page).read_text().partition(heading)[2]
    for language, code in re.findall(r"^```(sh|python)\n(.*?)^```", text, re.M | re.S)[:block_count]:
        if language == "python":
            exec(code, namespace)
            continue
        for line in code.splitlines():
            program, *arguments = shlex.split(line, comments=True)
            assert program == "advskm"
            main(arguments)
    return namespace


def test_own_data_walkthrough_classifies_the_unlabeled_pump(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run_examples("own-data.md")
    predictions = pl.read_csv("predictions.csv")
    predictions = predictions.filter(pl.col("start") % 800 <= 800 - 64)
    expected_classes = np.array(["idle", "running", "worn"])[predictions["start"].to_numpy() // 800 % 3]
    assert np.mean(predictions["class"].to_numpy() == expected_classes) > 0.9
    output = capsys.readouterr()
    assert "target has no labels" in output.err
    assert output.out.splitlines()[-1] == "idle"


def test_the_readme_loop_adapts_to_the_new_pump(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_examples("own-data.md", block_count=1)
    run_examples("../README.md", "## A new machine", block_count=1)
    table = pl.read_csv("labels.csv")
    table.with_columns(
        label=pl.Series(["idle", "running", "worn"]).gather((table["start"] + 32) // 800 % 3)
    ).write_csv("labels.csv")
    run_examples("../README.md", "column `label`", block_count=1)
    segments = pl.read_csv("segments.csv")
    assert segments["class"].to_list() == ["idle", "running", "worn"] * 4
    np.testing.assert_allclose(segments["start"], 800 * np.arange(12), atol=64)
    assert Path("timeline.html").read_text().count("<svg") == 4


def test_the_deployment_page_leads_to_the_micro_interpreter(tmp_path, monkeypatch, capsys):
    pytest.importorskip("tflite_micro")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(distillation, "_STEP_COUNT", 200)
    run_examples("own-data.md", block_count=1)
    run_examples("deploying.md")
    assert capsys.readouterr().out.splitlines()[-1] == "idle"
    assert "PUMPS_ARENA_SIZE" in Path("pumps.h").read_text()


def test_python_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = run_examples("python.md")
    assert namespace["model"].score(namespace["X_new"], namespace["y"]) > 0.9
    assert namespace["search"].best_score_ > 0.5
    assert namespace["discrepancy"] > 0
    assert not list(tmp_path.iterdir())
