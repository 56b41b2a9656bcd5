import pytest

from advskm_tf.cli.main import main
from advskm_tf.data.catalog import BUILT_IN_DATASETS
from advskm_tf.sweep import grid
from advskm_tf.sweep.manifest import register_runs
from advskm_tf.sweep.pairs import PUBLISHED_PAIRS, Pair, parse_pairs

PAIR = Pair(("1",), "2")


def expand_demo_grid(outdir, methods=("advskm",), pairs=(PAIR,), seeds=(0,), **settings):
    return grid.expand_grid(outdir, {"demo": pairs}, methods, seeds, settings)


def test_published_lists_have_ten_pairs_of_existing_domains():
    for name in ("codats", "acon"):
        for dataset in PUBLISHED_PAIRS[name]:
            pairs = parse_pairs(name, dataset)
            assert len(pairs) == 10
            assert {domain for pair in pairs for domain in (*pair.sources, pair.target)} <= set(
                BUILT_IN_DATASETS[dataset].domains
            )


def test_parse_pairs_combines_lists_and_multi_source_pairs_without_duplicates():
    pairs = parse_pairs("2+3:11, 1:3, codats5/ucihhar", "mine")
    assert list(map(str, pairs)) == ["2+3→11", "1→3", "1→6", "0→6", "4→6", "5→8"]


def test_a_dry_run_lists_each_distinct_run_once_and_writes_nothing(tmp_path, capsys):
    flags = "--dataset=demo --pairs=1:2,1+3:2 --methods=none,advskm,upper --alpha=1,0.5 --seeds=1 --dry_run"
    main(["sweep", *flags.split(), f"--outdir={tmp_path / 'out'}"])
    out, err = capsys.readouterr()
    assert [line.split("\t")[0] for line in out.splitlines()] == [
        "demo-1to2-none-0",
        "demo-1to2-advskm-0",
        "demo-1to2_alpha=0.5-advskm-0",
        "demo-u2-none-0",
        "demo-1_3to2-none-0",
        "demo-1_3to2-advskm-0",
        "demo-1_3to2_alpha=0.5-advskm-0",
    ]
    assert "Runs: 7" in err
    assert not list(tmp_path.iterdir())


def test_boolean_settings_and_channel_lists_can_be_swept(tmp_path, capsys):
    flags = "--dataset=demo --pairs=1:2 --methods=upper --seeds=1 --first_seed=7 --dry_run"
    swept_flags = ["--moving_average=false,true", "--source_feature_subset=0,1/2"]
    main(["sweep", *flags.split(), *swept_flags, f"--outdir={tmp_path}"])
    assert sorted(line.split("\t")[0] for line in capsys.readouterr().out.splitlines()) == [
        "demo-u2_moving_average=True_source_feature_subset=0+1-none-7",
        "demo-u2_moving_average=True_source_feature_subset=2-none-7",
        "demo-u2_source_feature_subset=0+1-none-7",
        "demo-u2_source_feature_subset=2-none-7",
    ]


def test_long_run_names_are_truncated_and_stay_unique(tmp_path):
    limits = dict.fromkeys(("train_max_examples", "max_target_examples", "eval_max_examples"), (10**8,))
    names = list(
        map(grid.get_logdir_name, expand_demo_grid(tmp_path, **limits, trim_time_steps=[64, 65], lr=[1e-5]))
    )
    assert len(set(names)) == 2
    assert max(map(len, names)) < 100


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--pairs=1:99", "unknown demo target '99'"),
        ("--pairs=1:1", "also a source"),
        ("--pairs=1-2", "neither a pair"),
        ("--pairs=1:", "invalid pair '1:'"),
        ("--pairs=acon", "choose from ucihar, ucihhar"),
        ("--methods=none,advskn", "unknown method 'advskn'"),
        ("--alpha=1,-1", "alpha must be between"),
        ("--alpha=1,x", "--alpha=1,x"),
        ("--source_feature_subset=0,1", "channels"),
        ("--target_proportions=1,1", "only daws"),
        ("--seeds=100000 --alpha=1,2", "the limit is 100,000"),
        ("--partition=gpu", "--partition needs --launcher=slurm"),
        ("--gpus=99", "--gpus=99"),
    ],
)
def test_invalid_flags_are_reported_before_anything_is_written(tmp_path, flags, message):
    valid_arguments = [
        "sweep",
        "--dataset=demo",
        "--pairs=1:2",
        "--methods=advskm",
        f"--outdir={tmp_path / 'out'}",
    ]
    with pytest.raises(SystemExit, match=message):
        main([*valid_arguments, *flags.split()])
    assert not list(tmp_path.iterdir())


def test_a_run_keeps_its_thread_count_unless_overridden_before_it_starts(tmp_path):
    started, registered, new = expand_demo_grid(tmp_path, seeds=range(3))
    register_runs(tmp_path, [started, registered], 4, override=False)
    (tmp_path / "logs" / grid.get_logdir_name(started)).mkdir(parents=True)
    (tmp_path / "logs" / grid.get_logdir_name(started) / "config.yaml").touch()
    assert list(register_runs(tmp_path, [started, registered, new], 2, override=False).values()) == [4, 4, 2]
    assert list(register_runs(tmp_path, [started, registered, new], 1, override=True).values()) == [4, 1, 1]
