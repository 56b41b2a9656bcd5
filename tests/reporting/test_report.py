"""Reports on synthetic scores, whose statistics are known."""

import csv
import html
import json
import os
import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy import stats

from advskm_tf.cli.main import main
from advskm_tf.config import Config
from advskm_tf.registry import METHODS
from advskm_tf.reporting import figures, ranking, report, tables
from advskm_tf.reporting.collection import collect_runs
from advskm_tf.reporting.formats import format_csv
from advskm_tf.sweep import grid
from advskm_tf.sweep.manifest import register_runs
from advskm_tf.sweep.pairs import Pair
from advskm_tf.sweep.scorecard import write_failure, write_scorecard
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import write_yaml

UNSAFE_NAME = r'=1+<img src=x onerror="document.title=1">|\input{x} $_%&#^~* 歩'


def add_run(root, method, accuracy, target="2", seed=0, data_hash="h", cpu_seconds=None, **settings):
    known_method = method if method in METHODS else "none"
    config = Config.create(method=known_method, preset="fast", dataset="d", sources="1", seed=seed).to_dict()
    config |= {"method": method, "target": target, **settings}
    logdir = root / "logs" / str(len(list(root.glob("logs/*"))))
    write_yaml(logdir / "config.yaml", config)
    write_yaml(logdir / "run.yaml", {"format_version": 1, "modeldir": "."})
    (logdir / "finished.txt").touch()
    scores = {
        selection: {"accuracy": accuracy + offset, "macro_f1": accuracy / 2, "confusion": [[3, 1], [0, 4]]}
        for selection, offset in (("last", 0), ("best_source", 0.01), ("best_target", 0.02))
    }
    scorecard = {
        "config": config,
        "data_hash": data_hash,
        "class_names": ["_a", UNSAFE_NAME],
        "scores": scores,
        "cpu_seconds": cpu_seconds,
    }
    write_scorecard(
        logdir, scorecard | {"curves": {"target": [[1, 0.5], [9, 0.7]]}, "versions": {"training": {}}}
    )
    features = np.random.default_rng(seed).random((12, 4))
    np.savez(logdir / "features.npz", features=features, labels=[0, 1, -1] * 4, is_target=[False, True] * 6)


def add_codats_file(file, method, accuracies, sources="14", target="19", max_accuracy=0.5):
    tag = f"accuracy_task/{'target' if target else 'source'}/validation"
    config = {"dataset": "ucihar", "method": method, "sources": sources, "target": target, "steps": 30000}
    entries = [
        {
            "config": config | {"debugnum": debugnum, "uid": "0", "gpumem": 0.0},
            "logdir": f"logs/ucihar-0-{method}{target}-{debugnum}",
            "max_accuracy": max_accuracy,
            "results": {} if accuracy is None else {tag: accuracy},
        }
        for debugnum, accuracy in enumerate(accuracies, 1)
    ]
    write_yaml(file, entries)


def read_csv_rows(root, build_table=tables.build_summary_table, *arguments):
    """Return the CSV rows of the table that `build_table` returns, by method."""
    (comparison,) = report.build_comparisons(collect_runs(root))
    lines = format_csv(build_table(comparison, *arguments)).splitlines()
    return {row["Method"]: row for row in csv.DictReader(lines)}


def read_cell_texts(root):
    (comparison,) = report.build_comparisons(collect_runs(root))
    table = tables.build_pair_table(comparison, comparison.primary_selection, "accuracy")
    return {row[0].text: [cell.text for cell in row[1:]] for row in table.rows}


def get_numbers(row, name, *keys):
    return [float(row[f"{name} {key}"]) for key in keys]


def test_statistics_equal_those_of_scipy(tmp_path):
    baseline_scores, method_scores = np.random.default_rng(0).uniform(50, 90, (2, 5, 3))
    for (pair, seed), value in np.ndenumerate(baseline_scores):
        add_run(tmp_path, "none", value / 100, str(pair + 2), seed)
        add_run(tmp_path, "unregistered", method_scores[pair, seed] / 100, str(pair + 2), seed)
    row = read_csv_rows(tmp_path)["unregistered"]
    interval = stats.ttest_rel(method_scores.mean(1), baseline_scores.mean(1)).confidence_interval()
    expected = {
        ("Accuracy", "mean", "deviation"): [method_scores.mean(), method_scores.mean(0).std(ddof=1)],
        ("Macro F1", "mean"): [method_scores.mean() / 2],
        ("best_source", "mean"): [method_scores.mean() + 1],
        ("best_target†", "mean"): [method_scores.mean() + 2],
        ("Gain over none [95% CI]", "mean", "low", "high"): [
            (method_scores - baseline_scores).mean(),
            *interval,
        ],
        ("Pairs made worse", "count", "of"): [(method_scores.mean(1) < baseline_scores.mean(1)).sum(), 5],
    }
    for keys, values in expected.items():
        assert get_numbers(row, *keys) == pytest.approx(values, abs=1e-3)
    row = read_csv_rows(tmp_path, tables.build_pair_table, "last", "accuracy")["none"]
    assert get_numbers(row, "1→3", "mean", "deviation") == pytest.approx(
        [baseline_scores[1].mean(), baseline_scores[1].std(ddof=1)], abs=1e-3
    )


def test_too_few_pairs_have_no_interval_and_no_ranking(tmp_path):
    for pair, seed, method in np.ndindex(4, 2, 3):
        add_run(
            tmp_path, ("none", "ddc", "dan")[method], 0.5 + 0.01 * method * (pair + seed), str(pair + 2), seed
        )
    row = read_csv_rows(tmp_path)["ddc"]
    assert (row["Gain over none [95% CI] low"], float(row["Gain over none [95% CI] mean"])) == ("", 2.0)
    assert (
        ranking.rank_variants(*report.build_comparisons(collect_runs(tmp_path)), "last", "accuracy") is None
    )


def test_ranks_and_the_critical_difference_equal_those_of_demsar(tmp_path):
    for pair in range(14):
        for method, accuracy in (("none", 0.5), ("ddc", 0.6), ("dan", 0.6 + 0.1 * (pair % 2)), ("cmd", 0.9)):
            add_run(tmp_path, method, accuracy, str(pair + 2))
        add_run(tmp_path, "daws", 1.0, str(pair + 2))
    result = ranking.rank_variants(*report.build_comparisons(collect_runs(tmp_path)), "last", "accuracy")
    ranks = {variant.method: rank for variant, rank in result.mean_ranks.items()}
    assert list(ranks.items()) == [("cmd", 1), ("dan", 2.25), ("ddc", 2.75), ("none", 4)]
    # The paper's example has 4 classifiers and 14 data sets, and q = 2.569.
    assert result.critical_difference == pytest.approx(2.569 * (4 * 5 / (6 * 14)) ** 0.5, abs=1e-3)
    assert result.list_cliques() == [(1, 2.25), (2.25, 2.75), (2.75, 4)]


def test_data_sets_are_pooled_by_pair_with_times_and_seed_counts(tmp_path):
    for dataset, targets in (("a", "23"), ("b", "234")):
        for target in targets:
            for method, seconds in (("none", 1.0), ("ddc", 4.0), ("dan", 2.0)):
                accuracy = 0.5 + 0.1 * seconds * (dataset == "a")
                add_run(tmp_path, method, accuracy, target, dataset=dataset, cpu_seconds=seconds)
    add_run(tmp_path, "ddc", 0.5, seed=1, dataset="b", cpu_seconds=90.0)
    main(["report", str(tmp_path), "--notsne"])
    lines = (tmp_path / "tables/all-datasets-summary.csv").read_text().splitlines()
    row = {row["Method"]: row for row in csv.DictReader(lines)}["ddc"]
    assert get_numbers(row, "Accuracy", "mean") == [pytest.approx((2 * 90 + 3 * 50) / 5)]
    assert get_numbers(row, "Balanced accuracy", "mean") == [100 * (3 / 4 + 4 / 4) / 2]
    assert get_numbers(row, "CPU seconds", "median") + get_numbers(row, "Seeds", "minimum", "maximum") == [
        4,
        1,
        2,
    ]
    assert (
        "| ddc | **87.5** | **87.5** | **87.5** |"
        in (tmp_path / "tables/all-datasets-datasets-last.md").read_text()
    )
    names = {path.stem for path in tmp_path.glob("figures/all-datasets-*")}
    assert names == {"all-datasets-gains", "all-datasets-ranks", "all-datasets-time"}


def test_confusion_matrices_name_their_classes(tmp_path):
    add_run(tmp_path, "none", 0.5)
    (plot,) = figures.plot_confusion_matrices(*report.build_comparisons(collect_runs(tmp_path)))
    for labels in (plot.figure.axes[0].get_xticklabels(), plot.figure.axes[0].get_yticklabels()):
        assert [label.get_text()[:6] for label in labels] == ["_a", UNSAFE_NAME[:6]]


def test_variants_have_separate_rows_and_use_their_nearest_baseline(tmp_path):
    add_run(tmp_path, "none", 0.5)
    add_run(tmp_path, "none", 0.3, steps=7)
    add_run(tmp_path, "advskm", 0.6)
    add_run(tmp_path, "advskm", 0.7, alpha=5.0)
    add_run(tmp_path, "advskm", 0.8, steps=7)
    add_run(tmp_path, "daws", 0.4, lr=0.5)
    add_run(tmp_path, "none", 0.9, sources="2", target="")
    assert {name: (cells[0], cells[2]) for name, cells in read_cell_texts(tmp_path).items()} == {
        "none": ("50.0", "–"),
        "none (steps=7)": ("30.0", "–"),
        "advskm": ("60.0", "+10.0"),
        "advskm (alpha=5.0)": ("70.0", "+20.0"),
        "advskm (steps=7)": ("80.0", "+50.0"),
        "daws (lr=0.5)†": ("40.0", "−10.0 ‡"),
        "upper†": ("90.0", "+40.0"),
    }


def test_missing_runs_are_listed_and_bias_neither_mean_nor_gain(tmp_path):
    pairs = [Pair(("1",), "2"), Pair(("1",), "3")]
    configs = grid.expand_grid(tmp_path, {"d": pairs}, ["none", "ddc", "dan"], [0, 1], {"preset": ["fast"]})
    register_runs(tmp_path, configs, 1, override=False)
    for target, seed, accuracy in (("2", 0, 0.5), ("2", 1, 0.7), ("3", 0, 0.2), ("3", 1, 0.2)):
        add_run(tmp_path, "none", accuracy, target, seed)
    add_run(tmp_path, "ddc", 0.8, "2", 1)
    write_failure(tmp_path / "logs" / "d-1to3_fast-dan-0", "diverged")
    cell_texts = read_cell_texts(tmp_path)
    assert cell_texts["ddc"] == ["80.0 (1 of 2)", "missing", "1 of 2 pairs", "+10.0", "0 of 1"]
    assert cell_texts["dan"] == ["missing", "failed, missing", "–", "–", "–"]
    reasons = [row[2].text for row in tables.build_unscored_table(collect_runs(tmp_path)).rows]
    assert sorted(reasons) == ["diverged", *["not started"] * 6]


def test_runs_on_different_records_are_rejected(tmp_path):
    add_run(tmp_path, "none", 0.5)
    add_run(tmp_path, "ddc", 0.5, data_hash="other")
    with pytest.raises(UserError, match="different records"):
        collect_runs(tmp_path)


def test_codats_files_are_read_and_marked_as_using_target_labels(tmp_path):
    add_codats_file(tmp_path / "results_x_best_target-ucihar-0-none.yaml", "none", [0.5, 0.6, 0.7])
    add_codats_file(tmp_path / "unnamed.yaml", "dann_smooth", [0.7, 0.9, None])
    add_codats_file(tmp_path / "results_x_best_source-ucihar-u0-upper.yaml", "none", [1.0], "19", "")
    (tmp_path / "environment.yaml").write_text("name: [unrelated")
    assert read_cell_texts(tmp_path) == {
        "none": ["60.0 ± 10.0", "60.0 ± 10.0", "–", "–"],
        "dann_smooth": ["80.0 ± 14.1 (2 of 3)", "80.0 ± 14.1", "+20.0", "0 of 1"],
        "upper†": ["100.0", "100.0", "+40.0", "0 of 1"],
    }
    main(["report", str(tmp_path)])
    assert "chosen with the target&#39;s labels" in (tmp_path / "report.html").read_text()


def test_a_file_that_codats_wrote_is_read(tmp_path, find_real_data):
    file = find_real_data("codats-samples/results_example_best_target-ucihar-0-dann.yaml")
    shutil.copy(file, tmp_path)
    (run,) = collect_runs(tmp_path)
    expected_accuracy = re.search(r"accuracy_task/target/validation: (.*)", file.read_text())[1]
    assert run.scores["best_target"]["accuracy"] == float(expected_accuracy)
    assert (str(run.pair), run.variant.assignments) == ("14→19", ["program=CoDATS", "steps=20"])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("notes.txt", "", "no runs or result files"),
        ("results.yaml", "- config:\n    method: none\n", "results.yaml is not a valid result file"),
        ("results.yaml", "- config: !!python/object/apply:os.getpid []\n", "results.yaml is"),
        ("sweep.yaml", "runs: 3", "sweep.yaml is damaged"),
        ("sweep.yaml", "format_version: 3", "newer version"),
    ],
)
def test_an_invalid_directory_is_reported(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(SystemExit, match=message):
        main(["report", str(tmp_path)])


@pytest.fixture(scope="module")
def unsafe_report(tmp_path_factory):
    """Return the directory of a report whose data set, domain, method and class names need escaping."""
    root = tmp_path_factory.mktemp("parent") / "report"
    for method, settings in (
        ("none", {}),
        (UNSAFE_NAME, {}),
        (UNSAFE_NAME, {"alpha": 7.0}),
        (UNSAFE_NAME, {"adv_steps": 7}),
    ):
        for target in ("2", UNSAFE_NAME):
            add_run(root, method, 0.5, target, dataset=f"../../{UNSAFE_NAME}", **settings)
    main(["report", str(root)])
    return root


def test_names_are_escaped_in_table_files_and_file_names(unsafe_report):
    assert [path.name for path in unsafe_report.parent.iterdir()] == ["report"]
    assert {path.name for path in unsafe_report.iterdir()} == {"logs", "tables", "figures", "report.html"}
    for file in unsafe_report.glob("tables/*.csv"):
        cells = [cell for row in csv.reader(file.read_text().splitlines()) for cell in row]
        assert f"'{UNSAFE_NAME}" in cells
        assert not any(cell.startswith("=") for cell in cells)
    for file in unsafe_report.glob("tables/*.md"):
        unescaped = re.sub(r"\\.", "", file.read_text())
        assert "<" not in unescaped
        assert len({line.count("|") for line in unescaped.splitlines() if line.startswith("|")}) == 1
    escaped = r"\textbar{}\textbackslash{}input\{x\} \$\_\%\&\#\textasciicircum{}\textasciitilde{}"
    assert {escaped in file.read_text() for file in unsafe_report.glob("tables/*.tex")} == {True}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(unsafe_report, tmp_path):
    # pdfLaTeX has no font for the one Japanese character.
    body = "".join(file.read_text() for file in unsafe_report.glob("tables/*.tex")).replace("歩", "")
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-no-shell-escape", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert process.returncode == 0, process.stdout


# The report's content security policy forbids scripts, so a parent page inspects its DOM.
INSPECTOR_HTML = """<meta charset=utf-8><pre></pre><iframe src="report.html" width=1200 height=900 onload="
const all = selector => [...this.contentDocument.querySelectorAll(selector)];
document.querySelector('pre').textContent = JSON.stringify({
  tables: all('.table').map(figure => figure.dataset.name),
  methods: all('[data-name=summary] tbody th').map(cell => cell.innerText),
  figures: all('img').map(image => image.naturalWidth > 100 && image.parentNode.dataset.name),
})"></iframe>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_renders_the_tables_and_figures_without_other_files(unsafe_report, tmp_path):
    shutil.copy(unsafe_report / "report.html", tmp_path)
    (tmp_path / "inspector.html").write_text(INSPECTOR_HTML)
    command = [
        *("chromium", "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files"),
        *(["--no-sandbox"] if os.geteuid() == 0 else []),
        *(f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", (tmp_path / "inspector.html").as_uri()),
    ]
    page = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    elements = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", page)[1]))
    assert elements["tables"][:3] == ["summary", "accuracy-last", "macro_f1-last"]
    assert elements["methods"] == [
        "none",
        UNSAFE_NAME,
        f"{UNSAFE_NAME} (adv_steps=7)",
        f"{UNSAFE_NAME} (alpha=7.0)",
    ]
    assert elements["figures"] == [
        "gains",
        "sensitivity-adv_steps",
        "sensitivity-alpha",
        "tsne",
        "curves",
        "confusion",
    ]
