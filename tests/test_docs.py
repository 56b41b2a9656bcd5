import re
from pathlib import Path

from advskm_tf import registry
from advskm_tf.config import SETTINGS

ROOT = Path(__file__).parents[1]


def test_the_flags_page_lists_every_flag_with_its_default():
    rows = re.findall(
        r"^\| `--(\w+)`[ •]*\| `?(.*?)`? \|", (ROOT / "docs/flags.md").read_text(), re.MULTILINE
    )
    documented_defaults = {name: default.replace("required", "") for name, default in rows}
    assert documented_defaults == {name: str(setting.default) for name, setting in SETTINGS.items()}


def test_the_methods_page_lists_every_method_and_model():
    documented_names = set(re.findall(r"`(\w+)`", (ROOT / "docs/methods.md").read_text()))
    assert {*registry.METHODS, *registry.MODELS} <= documented_names
