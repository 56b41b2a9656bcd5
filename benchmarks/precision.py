"""Compare the accuracy of the fast path with that of stock float32 layers. Takes the flags of `advskm train`.

python -m benchmarks.precision --dataset=ucihar --sources=14 --target=19 --method=advskm --steps=600
"""

import sys

import numpy as np
from absl import flags

from advskm_tf.cli.config_flags import define_setting_flags, get_explicit_settings
from advskm_tf.config import Config
from advskm_tf.data.run_data import create_training_task, load_run_data
from advskm_tf.data.types import Windows
from advskm_tf.networks.factory import STOCK_POLICY
from advskm_tf.training.device import ExecutionConfig, choose_execution
from advskm_tf.training.trainer import Trainer
from benchmarks.measuring import print_row


def main() -> None:
    """Train both paths with three seeds, and print their accuracy on the valid and test splits together."""
    define_setting_flags(flag_values := flags.FlagValues())
    flag_values(sys.argv)
    print_row("Seed", "Path", "Source, %", "Target, %", header=True)
    for seed in range(3):
        config = Config.create(**get_explicit_settings(flag_values), seed=seed)
        valid_data, test_data = load_run_data(config, test=False), load_run_data(config, test=True)
        task = create_training_task(config, valid_data)
        held_out_windows = [
            Windows.concatenate([*valid_data.held_out.sides[side], *test_data.held_out.sides[side]])
            for side in ("source", "target")
        ]
        for execution in (choose_execution(), ExecutionConfig("stock layers", STOCK_POLICY)):
            model = Trainer(config, task, execution).fit().model
            accuracies = (
                np.mean(model.predict_probabilities(windows.x).argmax(1) == windows.y)
                for windows in held_out_windows
            )
            print_row(seed, execution, *(f"{100 * accuracy:.1f}" for accuracy in accuracies))


if __name__ == "__main__":
    main()
