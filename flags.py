"""`import flags` puts the training flags on absl's global FLAGS, for a script of your own."""

from absl.flags import FLAGS

from advskm_tf.cli.config_flags import define_setting_flags, get_explicit_settings
from advskm_tf.config import Config

define_setting_flags(FLAGS)


def config() -> Config:
    """Return the settings that the parsed flags describe.

    Returns
    -------
    Config
        The argument of `advskm_tf.runs.train.train`.
    """
    return Config.create(**get_explicit_settings(FLAGS))
