"""The summary that an import prints, so that the user can check how the files were interpreted."""

from itertools import groupby

import numpy as np

from advskm_tf.data.importer.pipeline import ImportPlan
from advskm_tf.data.types import SPLITS


def format_summary(plan: ImportPlan) -> str:
    """Return the channels, classes, windowing and exclusions of `plan`, and a table of window counts."""
    info, index = plan.dataset_info, plan.window_index
    sensors = [f"({', '.join(info.channel_names[axis] for axis in axes)})" for axes in info.sensors]
    entries = [
        ("data set", info.name),
        ("channels", ", ".join(info.channel_names)),
        ("sensors", ", ".join(sensors) or "none given (see --sensors)"),
        ("classes", ", ".join(info.class_names)),
    ]
    if index.is_presegmented:
        entries.append(("windows", f"{info.window_length} samples, as given"))
    else:
        entries.append(("windows", f"{info.window_length} rows, stride {info.reading_options['stride']}"))
        entries.append(
            (
                "time",
                info.reading_options["time_column"] or "none, so gaps cannot be detected (see --time_column)",
            )
        )
    unknown_rate = (
        f"unknown, at a time step of {info.time_step:.4g} (see --time_unit)"
        if info.time_step
        else "unknown (see --sample_rate)"
    )
    entries.append(("rate", f"{info.sample_rate:.6g} Hz" if info.sample_rate else unknown_rate))
    diagnostics = index.diagnostics
    entries += [
        ("excluded", f"column {name}: {reason}") for name, reason in diagnostics.excluded_columns.items()
    ]
    entries += [("dropped", text) for text in diagnostics.format_drops()]
    entries += [("note", note) for note in diagnostics.notes]
    entries += [
        ("note", f"{offset:.15g} is subtracted from {name}, which float32 could not resolve otherwise")
        for name, offset in zip(info.channel_names, info.channel_offsets, strict=False)
        if offset
    ]
    if info.has_shared_samples:
        entries.append(
            ("note", "domains share samples; held-out windows that a run trains on will not be scored")
        )
    return "\n".join([*(f"{title:<10}{text}" for title, text in entries), "", *_format_count_table(plan)])


def _format_count_table(plan: ImportPlan) -> list[str]:
    class_names = plan.dataset_info.class_names
    table = [["domain", *SPLITS, "|", *class_names, "(no label)"]]
    for domain, records in groupby(
        (record for record in plan.records if not record.is_target), lambda record: record.domain
    ):
        labels = [record.y for record in records]
        unlabeled_count, *class_counts = np.bincount(
            np.concatenate(labels) + 1, minlength=len(class_names) + 1
        )
        table.append([domain, *map(str, [*map(len, labels), "|", *class_counts, unlabeled_count])])
    domain_width, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([row[0].ljust(domain_width), *map(str.rjust, row[1:], widths)]) for row in table]
