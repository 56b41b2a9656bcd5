"""Adapt a run to a new person or machine, without its sources, and print the new run's directory.

  advskm adapt --run=RUN FILE...
  advskm adapt --run=RUN FILE... --labels=labels.csv

Each domain in the files gets its own run. The original run is unchanged.
"""

from pathlib import Path
from typing import Any

from absl import flags

from advskm_tf.cli.import_data import define_reading_flags
from advskm_tf.cli.run_flags import (
    create_recording_request,
    define_run_flags,
    find_run_directory,
    get_recording_paths,
)
from advskm_tf.config import SETTINGS
from advskm_tf.utils.files import require_plain_name


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    define_run_flags(flag_values)
    flags.DEFINE_string(
        "labels", None, "The filled-in table of suggest, or time ranges with labels", **flag_options
    )
    flags.DEFINE_string("uid", "", "Middle of the new run's name. Default: adapted_DOMAIN", **flag_options)
    flags.DEFINE_bool("pool", False, "Treat all files as one person or machine", **flag_options)
    define_reading_flags(flag_values)


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    directory, paths = find_run_directory(flag_values), get_recording_paths(arguments)
    if flag_values.uid:
        require_plain_name("uid", flag_values.uid)
    from advskm_tf.inference.adapt import adapt_run

    request = create_recording_request(flag_values, directory, paths)
    logdir, modeldir = Path(flag_values.logdir), Path(flag_values.modeldir or SETTINGS["modeldir"].default)
    for new_run in adapt_run(request, logdir, modeldir, flag_values.uid, flag_values.pool):
        print(new_run.logdir, flush=True)
