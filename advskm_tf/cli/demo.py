"""Train on one simulated person, and score another, with and without adaptation."""

from absl import flags

from advskm_tf.cli.config_flags import define_setting_flags, get_explicit_settings, reject_arguments
from advskm_tf.config import Config

_SETTINGS = ("logdir", "modeldir", "seed")
_METHODS = {"none": "without adaptation", "advskm": "with advskm", "advskm_plus": "with advskm_plus"}


def define_flags(flag_values: flags.FlagValues) -> None:
    define_setting_flags(flag_values, _SETTINGS)


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    reject_arguments(arguments)
    settings = {"dataset": "demo", "sources": "1", "target": "2", "preset": "fast"}
    settings |= get_explicit_settings(flag_values, _SETTINGS)

    from advskm_tf.runs.train import train

    results = {method: train(Config.create(method=method, **settings)) for method in _METHODS}
    print(f"\nTo see the curves: tensorboard --logdir={flag_values.logdir}")
    print("Target accuracy on simulated data, person 1 → person 2 (last step, valid split):")
    for method, result in results.items():
        print(f"  {_METHODS[method]:<20}{result.accuracy('target'):7.1%}")
