"""usage: advskm report DIR [flags]

Writes DIR/report.html, DIR/tables/ and DIR/figures/ from the sweeps, runs and result files below DIR,
and prints each data set's summary as Markdown.
"""

import logging
from pathlib import Path
from typing import Any

from absl import flags

from advskm_tf.cli.config_flags import define_setting_flags, get_explicit_settings
from advskm_tf.sweep.pairs import Pair
from advskm_tf.utils.errors import UserError

logger = logging.getLogger(__name__)


def define_flags(flag_values: flags.FlagValues) -> None:
    """Define the flags of `advskm report`."""
    flag_options: dict[str, Any] = {"flag_values": flag_values}
    flags.DEFINE_bool("tsne", True, "Plot t-SNE, which takes 1 to 2 s for each method", **flag_options)
    flags.DEFINE_string("tsne_pair", None, "The pair for t-SNE; by default the first", **flag_options)
    flags.DEFINE_enum(
        "figure_format", "svg", ["svg", "pdf", "png"], "The format of the files in figures/", **flag_options
    )
    define_setting_flags(
        flag_values, ["datadir"], "For runs that still need scoring, if their data has moved"
    )


def run_command(flag_values: flags.FlagValues, arguments: list[str]) -> None:
    """Write the report on the directory in `arguments`, and print its summary tables."""
    if len(arguments) != 1:
        raise UserError("expected one directory: advskm report DIR")
    root = Path(arguments[0])
    tsne_pair = Pair.parse(flag_values.tsne_pair) if flag_values.tsne_pair else None

    from advskm_tf.reporting.collection import collect_runs

    runs = collect_runs(root, **get_explicit_settings(flag_values, ["datadir"]))

    from advskm_tf.reporting import formats, report, tables
    from advskm_tf.reporting.comparison import pool_comparisons

    comparisons = report.build_comparisons(runs)
    summaries = list(map(tables.build_summary_table, comparisons))
    if len(comparisons) > 1:
        pooled = pool_comparisons(comparisons)
        summaries.append(tables.build_summary_table(pooled))
        summaries.append(tables.build_dataset_table(pooled, comparisons, pooled.primary_selection))
    print(*map(formats.format_markdown, summaries), sep="\n", flush=True)
    report_path = report.write_report(root, runs, flag_values.tsne, tsne_pair, flag_values.figure_format)
    if unscored_count := sum(not run.scores for run in runs):
        logger.warning(
            "Warning: %d of %d runs have no score; the report lists them.", unscored_count, len(runs)
        )
    logger.info("Wrote %s, with tables/ and figures/ beside it", report_path)
