"""The settings of a run as absl flags."""

from collections.abc import Iterable
from typing import Any

from absl import flags

from advskm_tf.config import SETTINGS
from advskm_tf.utils.errors import UserError

_DEFINERS: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def define_setting_flags(
    flag_values: flags.FlagValues, names: Iterable[str] = SETTINGS, help: str = ""
) -> None:
    """Define a flag for each setting in `names`. A non-empty `help` replaces their own help texts."""
    for name in names:
        setting = SETTINGS[name]
        setting_help = f"{setting.help}: {', '.join(setting.choices)}" if setting.choices else setting.help
        _DEFINERS[type(setting.default)](name, setting.default, help or setting_help, flag_values=flag_values)


def get_explicit_settings(flag_values: flags.FlagValues, names: Iterable[str] = SETTINGS) -> dict[str, Any]:
    """Return the flags that the user set, even to their defaults. These override a preset."""
    return {name: flag_values[name].value for name in names if not flag_values[name].using_default_value}


def reject_arguments(arguments: list[str]) -> None:
    """Raise `UserError` if a command that takes only flags has positional arguments."""
    if arguments:
        raise UserError(f"unexpected argument {arguments[0]!r}; flags are written --name=value")
