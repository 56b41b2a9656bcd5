"""Write a run's classifier, from raw windows to probabilities, for use without this package.

  advskm export --run=RUN --format=onnx
  advskm export --run=RUN --format=tflite --quantize=int8 [FILE...]

A JSON file beside it names the classes and channels. The model is reloaded and compared with the run, on the
recordings that are named, or else on the run's target.
"""

import logging
from pathlib import Path
from typing import Any

from absl import flags

from advskm_tf.cli.import_data import define_reading_flags, get_import_options
from advskm_tf.cli.run_flags import define_run_flags, find_run_directory
from advskm_tf.export.options import SUFFIXES, ExportOptions

logger = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    define_run_flags(flag_values)
    flags.DEFINE_enum(
        "format", "keras", list(SUFFIXES), "A SavedModel is a directory; c is int8", **flag_options
    )
    flags.DEFINE_string("output", None, "Where to write. Default: exports/RUN.FORMAT", **flag_options)
    flags.DEFINE_enum("quantize", None, ["int8"], "Integer arithmetic, for tflite", **flag_options)
    flags.DEFINE_bool("distill", False, "int8: replace even a network by a small one", **flag_options)
    flags.DEFINE_string("datadir", None, "Holds the run's data set, if it was moved", **flag_options)
    define_reading_flags(flag_values)


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    directory, export_format = find_run_directory(flag_values), flag_values.format
    name = directory.logdir.resolve().name + ".int8" * bool(
        flag_values.quantize and export_format == "tflite"
    )
    options = ExportOptions(
        export_format,
        Path(flag_values.output or f"exports/{name}{SUFFIXES[export_format][0]}"),
        flag_values.selection,
        flag_values.quantize,
        flag_values.distill,
        Path(flag_values.datadir) if flag_values.datadir else None,
        list(map(Path, arguments)),
        get_import_options(flag_values),
    )
    from advskm_tf.export.exporter import export_run

    logger.info("Wrote %s and %s", options.output, export_run(directory, options).metadata_path)
