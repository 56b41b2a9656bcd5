"""List the windows of a recording whose labels would help most, in a CSV file and an HTML page.

  advskm suggest --run=RUN FILE... --count=12

Fill in the column label, and pass the file to `advskm adapt --labels`. For a second round, pass it here as
--labels, with another --output.
"""

import logging
from pathlib import Path
from typing import Any

from absl import flags

from advskm_tf.cli.import_data import define_reading_flags
from advskm_tf.cli.run_flags import (
    create_recording_request,
    define_run_flags,
    find_run_directory,
    get_output_path,
    get_recording_paths,
)
from advskm_tf.evaluation.suggestions import MAX_SUGGESTION_COUNT
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import write_text

logger = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    define_run_flags(flag_values)
    flags.DEFINE_integer(
        "count",
        None,
        "Windows for each domain. Default: two for each class",
        1,
        MAX_SUGGESTION_COUNT,
        **flag_options,
    )
    flags.DEFINE_string(
        "output", "labels.csv", "The CSV file; the page has its name with .html", **flag_options
    )
    flags.DEFINE_string("labels", None, "The labels so far, which are copied to --output", **flag_options)
    define_reading_flags(flag_values)


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    directory, paths = find_run_directory(flag_values), get_recording_paths(arguments)
    output = get_output_path(flag_values, "output", paths)
    if not output or output.suffix.lower() == ".html":
        raise UserError(f"--output must name a CSV file, not {flag_values.output!r}")
    from advskm_tf.data.importer.label_tables import has_labels
    from advskm_tf.inference.adapt import suggest_windows

    if output.exists() and has_labels(output):
        raise UserError(
            f"{flag_values.output} holds labels or other data, which would be lost; choose another --output"
        )
    request = create_recording_request(flag_values, directory, paths)
    table, page = suggest_windows(request, flag_values.count)
    write_text(output.with_suffix(".html"), page)
    # With the byte order mark, Excel reads non-ASCII names.
    text = table.write_csv()
    write_text(output, text if text.isascii() else f"\ufeff{text}")
    shown_path = Path(flag_values.output)
    logger.info(
        "Look at %s, and fill in the column label of %s.", shown_path.with_suffix(".html"), shown_path
    )
