"""Turn your own recordings into a data set, which every command takes as --dataset=NAME.

  advskm import PATH... --name=NAME --domain_column=C --label_column=C --window=N

Files hold one row per sample (text, Parquet, .mat, HDF5 or .npy), or pre-segmented windows (.npz, .ts, a 3-D
array, or AdaTime's train_N.pt and test_N.pt). A directory stands for the files below it.
"""

import sys
from dataclasses import fields
from pathlib import Path
from typing import Any

from absl import flags

from advskm_tf.cli.config_flags import define_setting_flags
from advskm_tf.data.importer.options import SECONDS_PER_UNIT, ImportOptions
from advskm_tf.utils.errors import UserError


def define_flags(flag_values: flags.FlagValues) -> None:
    """Define the flags of `advskm import`."""
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    flags.DEFINE_string(
        "name", None, "Name of the data set. One of the same name is replaced", **flag_options
    )
    define_setting_flags(flag_values, ["datadir"])
    flags.DEFINE_string("label_column", None, "Column of classes. A target may lack it", **flag_options)
    flags.DEFINE_string(
        "labels", None, "Table of time ranges, with the columns start, end and label", **flag_options
    )
    flags.DEFINE_integer("window", None, "Rows in a window", **flag_options)
    flags.DEFINE_list(
        "channels",
        [],
        "Columns to use; * and ? are wildcards. Default: numeric columns detected as signals",
        **flag_options,
    )
    flags.DEFINE_list("sensors", [], "Channels of 3-axis sensors, in threes: ax,ay,az,g*", **flag_options)
    flags.DEFINE_list(
        "missing_labels", [], "Labels that mean no label, as an empty cell does", **flag_options
    )
    flags.DEFINE_bool(
        "drop_unlabelled",
        False,
        "Omit unlabelled rows from the source records of labelled domains",
        **flag_options,
    )
    define_reading_flags(flag_values)


def define_reading_flags(flag_values: flags.FlagValues) -> None:
    """Define the flags that `advskm import` shares with `advskm predict`."""
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    flags.DEFINE_integer("stride", None, "Rows from one window's start to the next", **flag_options)
    flags.DEFINE_string(
        "domain_column",
        None,
        "Column of domains (people or machines), unless each is one file",
        **flag_options,
    )
    flags.DEFINE_string(
        "session_column", None, "Column of trials or devices, which no window spans", **flag_options
    )
    flags.DEFINE_string(
        "sensor_column",
        None,
        "Column that names each row's sensor or channel, in a long table",
        **flag_options,
    )
    flags.DEFINE_multi_string(
        "path_pattern",
        None,
        "Fields in paths, as in '{label}/{domain}/*.txt'; also {session} and {sensor}",
        **flag_options,
    )
    flags.DEFINE_list("columns", None, "Column names of files that have no header", **flag_options)
    flags.DEFINE_list("rename", None, "Columns to rename, as OLD=NEW", **flag_options)
    flags.DEFINE_float(
        "sample_rate",
        None,
        "Hz: the rate of files without times, and at import the rate to resample to",
        **flag_options,
    )
    flags.DEFINE_enum(
        "time_unit", None, list(SECONDS_PER_UNIT), "Unit of a numeric time column", **flag_options
    )
    flags.DEFINE_bool("channels_first", None, "Windows are [window, channel, time]", **flag_options)
    flags.DEFINE_bool(
        "drop_sentinels", None, "Read isolated values such as -9999 as missing (the default)", **flag_options
    )
    flags.DEFINE_string(
        "time_column", None, "Column of times, used to detect gaps. Empty for none", **flag_options
    )
    flags.DEFINE_string(
        "time_format", None, "strftime format of dates that are not recognised", **flag_options
    )
    flags.DEFINE_float(
        "max_gap", None, "Longest time step that is not a gap; seconds for dates", **flag_options
    )
    flags.DEFINE_enum(
        "decimal", None, ["point", "comma"], "Decimal mark, where 1,234 is ambiguous", **flag_options
    )
    flags.DEFINE_string("encoding", None, "Encoding of text files that are not UTF-8", **flag_options)


def get_import_options(flag_values: flags.FlagValues) -> dict[str, Any]:
    """Return the values of the flags that are fields of `ImportOptions`, except those that are None."""
    values = {
        field.name: flag_values[field.name].value
        for field in fields(ImportOptions)
        if field.name in flag_values
    }
    return {
        name: tuple(value) if isinstance(value, list) else value
        for name, value in values.items()
        if value is not None
    }


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    """Import the files that `arguments` names, and print a summary."""
    options = ImportOptions(**get_import_options(flag_values))
    if not arguments or not flag_values.name:
        raise UserError("at least one file and --name are required; see advskm import --help")
    from advskm_tf.data.importer.pipeline import import_files
    from advskm_tf.data.importer.summary import format_summary

    files = [Path(argument) for argument in arguments]
    plan = import_files(files, flag_values.name, options, Path(flag_values.datadir))
    # As UTF-8, since the locale's encoding may lack characters of the user's names.
    sys.stdout.buffer.write(f"{format_summary(plan)}\n".encode())
