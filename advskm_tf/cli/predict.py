"""Classify the windows of recordings, and write each one's start, class, probabilities and novelty as CSV.

  advskm predict --run=RUN FILE... --output=predictions.csv
  advskm predict --run=RUN FILE... --segments --plot=timeline.html

Files are read and windowed as the run's own were at import, unless flags say otherwise. Labels are not read.
"""

import sys
from typing import Any

from absl import flags

from advskm_tf.cli.import_data import define_reading_flags, get_import_options
from advskm_tf.cli.run_flags import define_run_flags, find_run_directory, get_output_path, get_recording_paths
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import atomic_write, write_text


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    define_run_flags(flag_values)
    flags.DEFINE_string("output", None, "The CSV file to write, instead of stdout", **flag_options)
    flags.DEFINE_bool("segments", False, "Smooth over time, and write segments, not windows", **flag_options)
    flags.DEFINE_string("plot", None, "An HTML file for the signals and the timeline", **flag_options)
    flags.DEFINE_bool("unknown", True, "Write unknown for a window that fits no class", **flag_options)
    flags.DEFINE_bool(
        "check_scale", True, "Refuse values far outside the training data's scale", **flag_options
    )
    define_reading_flags(flag_values)


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    directory, paths = find_run_directory(flag_values), get_recording_paths(arguments)
    output, plot = (get_output_path(flag_values, name, paths) for name in ("output", "plot"))
    if plot and plot == output:
        raise UserError("--plot and --output must be different files")
    from advskm_tf.inference.predict import predict_recordings
    from advskm_tf.inference.segments import Segments
    from advskm_tf.inference.table_output import TableBuffer
    from advskm_tf.inference.timeline_page import build_timelines, render_timeline_page

    needs_segments = bool(flag_values.segments or plot)
    options = (
        flag_values.selection,
        get_import_options(flag_values),
        flag_values.check_scale,
        flag_values.unknown,
    )
    timelines: list[dict[str, Any]] = []
    with TableBuffer() as buffer:
        for prediction in predict_recordings(directory, paths, *options, in_parts=not needs_segments):
            segments = Segments.from_prediction(prediction) if needs_segments else None
            buffer.append_table(
                segments.build_table(prediction)
                if segments and flag_values.segments
                else prediction.build_table()
            )
            if segments and plot:
                timelines += build_timelines(
                    prediction, segments, directory.read_metadata().dataset_info.sample_rate
                )
        if plot:
            write_text(plot, render_timeline_page(timelines, directory.logdir.resolve().name))
        if output:
            with atomic_write(output) as partial_path, partial_path.open("wb") as file:
                buffer.write_csv(file)
        else:
            buffer.write_csv(sys.stdout.buffer)
