"""Settings: presets, and their round trips through the stored files."""

import yaml
from absl import flags
from hypothesis import given
from hypothesis import strategies as st

from advskm_tf.cli.config_flags import define_setting_flags, get_explicit_settings
from advskm_tf.config import SETTINGS, Config, Role
from advskm_tf.data.task import InputSpec
from advskm_tf.data.types import DatasetInfo
from advskm_tf.runs.directory import RunDirectory, RunMetadata
from tests.method_settings import get_required_settings

# Their valid values depend on other settings.
CONSTRAINED_NAMES = {"labels", "target_proportions", "source_feature_subset", "target_feature_subset"}
# Includes text that YAML would read as a number, a Boolean or null.
NAMES = st.sampled_from(["5_0", "007", "1e3", "no", "null", "~", "nëw", "a: b", "#1", "x y"])


def create_strategy(setting):
    if setting.choices:
        return st.sampled_from(list(setting.choices))
    if isinstance(setting.default, bool | str):
        return st.booleans() if isinstance(setting.default, bool) else NAMES
    return (st.integers if isinstance(setting.default, int) else st.floats)(setting.low, setting.high)


STRATEGIES = {
    name: create_strategy(setting)
    for name, setting in SETTINGS.items()
    if name not in CONSTRAINED_NAMES and setting.role is not Role.UNSUPPORTED
}


@given(settings=st.fixed_dictionaries({"method": STRATEGIES.pop("method")}, optional=STRATEGIES))
def test_a_config_survives_yaml_and_the_flag_file(tmp_path_factory, settings):
    if required_settings := get_required_settings(settings["method"]):
        settings |= required_settings | {"trim_features": 0}
    config, path = Config.create(**settings), tmp_path_factory.mktemp("run")
    assert settings.items() <= config.to_dict().items()
    input_spec = InputSpec(8, 3, 2, 1, ((0, 1, 2),), (0.1, 1e-7, 1e30), (1.0, 2.0, 3.0))
    metadata = RunMetadata(
        DatasetInfo("no", ("1", "007"), ("null", "é"), ("x", "y", "z")),
        input_spec,
        "0",
        {},
        {},
        ("é",),
        [[0.5, 2.0]],
        has_checkpoints=True,
        labeled_window_count=3,
    )
    directory = RunDirectory(path, path)
    directory.write_metadata(config, metadata)
    assert (directory.read_config(), directory.read_metadata()) == (config, metadata)
    assert yaml.safe_load((path / "config.yaml").read_bytes()) == config.to_dict()

    define_setting_flags(flag_values := flags.FlagValues())
    flag_values(["train", f"--flagfile={path / 'config.flags'}"])
    assert Config.create(**get_explicit_settings(flag_values)) == config


def test_explicit_settings_override_the_preset():
    config = Config.create(method="ddc", preset="fast", lr=0.0001)
    assert (config.lr, config.model) == (0.0001, "fcn_small")


def test_advskm_defaults_to_the_papers_settings_with_a_bounded_kernel():
    config = Config.create(method="advskm")
    assert (config.alpha, config.adv_steps, config.lr, config.steps) == (1, 3, 1e-4, 30000)
    assert config.bounded_kernel
    assert not any(Config.create(method=method).bounded_kernel for method in ("smd", "smd2"))
    assert Config.create(method="smd2", bounded_kernel=True).bounded_kernel
