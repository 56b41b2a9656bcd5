"""The gaps and the sampling rate of each stream, and the rate of the data set."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from advskm_tf.data.importer.rows import RowReader, Rows
from advskm_tf.data.importer.streams import get_boundaries
from advskm_tf.utils.errors import UserError

# Rates that differ by less than this fraction, beyond their measurement errors, count as equal.
RATE_TOLERANCE = 0.03
# A long step is not a gap if the times catch up within this many rows.
_MAX_LATE_ROWS = 8
# An unknown time unit is inferred only if it gives a rate within this factor of the expected one.
_MAX_INFERRED_RATIO = 4
_MAX_PREDICTION_UPSAMPLING = 10


@dataclass(frozen=True)
class Clocks:
    """The timing of the streams, which lie between `boundaries`."""

    boundaries: np.ndarray
    # For each row, whether the next one follows it without a gap.
    is_continuous: np.ndarray
    # For each stream: the factor from its times to the common unit, its step in that unit, and whether it
    # must be resampled to `output_step`.
    units: np.ndarray
    steps: np.ndarray
    needs_resampling: np.ndarray
    # None if no stream has a rate.
    output_step: float | None
    # Whether the common unit is seconds. Otherwise it is the unknown unit of the time column.
    is_in_seconds: bool


def measure_clocks(rows: Rows, reader: RowReader) -> Clocks:
    """Find the gaps, and choose one rate: the run's, that of `--sample_rate`, or the lowest."""
    options, notes, boundaries = reader.options, reader.diagnostics.notes, get_boundaries(rows)
    files, lengths = rows.meta["file"][boundaries[:-1]], np.diff(boundaries)
    is_timeless = reader.is_timeless[files]
    max_gaps = np.where(is_timeless, np.inf, options.max_gap or np.nan)
    is_continuous, gap_count, steps, errors = measure_steps(rows.meta["time"], boundaries, max_gaps)
    # A time that advances only once or twice, as after a spreadsheet has rounded it, gives no rate.
    steps[errors > 0.4] = np.nan
    if gap_count:
        notes.append(_format_gap_note(rows.meta["time"], is_continuous, boundaries, gap_count))
    is_continuous[:-1] &= rows.meta["burst"][1:] == rows.meta["burst"][:-1]
    units = reader.time_units[files]
    units = np.where(
        np.isnan(units) & ~is_timeless, _infer_units(rows.meta["time"][boundaries[:-1]], steps), units
    )
    is_assumed = is_timeless & np.isnan(units)
    if options.sample_rate:
        units[is_assumed] = 1 / options.sample_rate

    model = options.trained_on
    fixed_rate = model.sample_rate if model else options.sample_rate
    fixed_step = 1 / fixed_rate if fixed_rate else getattr(model, "time_step", None)
    is_in_seconds = bool(fixed_rate) or (not fixed_step and bool(np.isfinite(units * steps).any()))
    if fixed_step and not is_in_seconds:
        units[:] = np.nan
    is_unknown = np.isnan(units) & ~is_timeless & np.isfinite(steps)
    known_steps = units * steps if is_in_seconds else steps[is_unknown]
    reference = fixed_step or (np.nanmin(known_steps) if len(known_steps) else 1.0)
    units[is_unknown] = 1000 ** np.round(np.log(reference / steps[is_unknown]) / np.log(1000))
    is_unresolved = (
        is_unknown & is_in_seconds & (np.abs(np.log(units * steps / reference)) > np.log(_MAX_INFERRED_RATIO))
    )
    for stream in np.flatnonzero(is_unresolved)[:1]:
        message = (
            f"{reader.files[files[stream]].path} has a time step of {steps[stream]:.4g} in an unknown unit"
        )
        if fixed_step:
            raise UserError(f"{message}; pass --time_unit, or --time_column= if it only counts rows")
        notes.append(f"{message}, and is not resampled; see --time_unit")
    units[is_unresolved] = np.nan

    has_rate = np.isfinite(units * steps)
    steps = np.where(has_rate, units * steps, np.nan)
    if not has_rate.any():
        if model and fixed_step:
            notes.append("the sampling rate is unknown, and is assumed to be the run's; see --sample_rate")
        return Clocks(
            boundaries, is_continuous, np.ones(len(files)), np.ones(len(files)), has_rate, None, False
        )
    # Fragments that are much shorter than a window do not set the rate.
    spans = lengths * steps
    is_voting = (
        has_rate
        & (spans >= min((options.window or 1) * np.nanmin(steps), np.nanmax(spans)))
        & (lengths >= min(8, lengths[has_rate].max()))
    )
    candidates = np.flatnonzero(is_voting if is_voting.any() else has_rate)
    tolerances = RATE_TOLERANCE + errors + 2 * np.minimum(errors * lengths / 2, 0.5) / np.sqrt(lengths)
    slowest = candidates[np.argmax((steps / (1 + tolerances))[candidates])]
    do_rates_differ = (steps * (1 + tolerances))[candidates].min() < steps[slowest] / (1 + errors[slowest])
    chosen = slowest if do_rates_differ else candidates[np.argsort(steps[candidates])[len(candidates) // 2]]
    output_step = fixed_step or _round_step(steps[chosen], errors[chosen])
    differs = (
        has_rate
        & (np.abs(np.log(steps / output_step)) > np.log1p(tolerances))
        & bool(fixed_step or do_rates_differ)
    )

    def format_rate(step: float) -> str:
        return f"{1 / step:.4g} Hz" if is_in_seconds else f"a time step of {step:.4g}"

    if model and np.nanmin(steps) > _MAX_PREDICTION_UPSAMPLING * output_step:
        raise UserError(
            f"{reader.files[0].path} has {format_rate(np.nanmin(steps))}, but the run's data had "
            f"{format_rate(output_step)}; if that is wrong, pass --time_unit"
        )
    if differs.any():
        rates = " and ".join(dict.fromkeys(map(format_rate, (steps[differs].max(), steps[differs].min()))))
        remedy = "" if fixed_step else ", the lowest rate; --sample_rate sets another"
        notes.append(f"resampled from {rates} to {format_rate(output_step)}{remedy}")
    if (is_assumed & ~has_rate).any():
        notes.append(f"files without times are assumed to have {format_rate(output_step)}")
    is_regularized = bool(options.sample_rate) and not model
    units = np.where(has_rate, units, output_step)
    return Clocks(
        boundaries,
        is_continuous,
        units,
        np.where(has_rate, steps, output_step),
        differs | (has_rate & ~is_timeless & is_regularized),
        float(output_step),
        is_in_seconds,
    )


def measure_steps(
    times: np.ndarray, boundaries: np.ndarray, max_gaps: np.ndarray
) -> tuple[np.ndarray, int, np.ndarray, np.ndarray]:
    """Detect gaps, and measure the time step of each stream.

    Parameters
    ----------
    times : ndarray of shape (row,)
    boundaries : ndarray of shape (stream + 1,)
    max_gaps : ndarray of shape (stream,)
        The longest step that is not a gap. With NaN, one lost sample at a constant rate is a gap, and the
        usual jitter of an irregular rate is not.

    Returns
    -------
    is_continuous : ndarray of shape (row,)
        Whether the next row follows without a gap.
    gap_count : int
    mean_steps, errors : ndarray of shape (stream,)
        The mean of the steps that are not gaps, or NaN if time never advances; and its relative error.
    """
    starts, lengths = boundaries[:-1], np.diff(boundaries)
    stream_ids, steps = (
        np.repeat(np.arange(len(starts), dtype=np.int32), lengths),
        np.diff(times, append=np.nan),
    )
    steps[boundaries[1:] - 1] = np.nan
    positive_steps = pl.when(pl.col("step").is_between(0, np.inf, closed="none")).then("step")
    quartiles = (
        pl.DataFrame({"stream": pl.Series(stream_ids).set_sorted(), "step": steps})
        .group_by("stream", maintain_order=True)
        .agg(low=positive_steps.quantile(0.25, "lower"), high=positive_steps.quantile(0.75, "lower"))
    )
    low, high = (quartiles[name].fill_null(0).to_numpy() for name in ("low", "high"))
    max_gaps = np.where(np.isnan(max_gaps), 1.5 * high + 5 * (high - low), max_gaps)
    is_continuous = (steps >= 0) & (steps <= max_gaps[stream_ids])

    def compute_means() -> tuple[np.ndarray, np.ndarray]:
        kept_steps = np.where(is_continuous, steps, 0)
        spans, counts = (
            np.add.reduceat(kept_steps, starts),
            np.add.reduceat(is_continuous, starts, dtype=np.int32),
        )
        spans[spans == 0] = np.nan
        return spans / np.maximum(counts, 1), (
            np.maximum.reduceat(kept_steps, starts) - spans / np.maximum(counts, 1)
        ) / spans

    gap_rows = np.flatnonzero(~is_continuous & (steps > 0))
    gap_streams = stream_ids[gap_rows]
    typical_steps = compute_means()[0][gap_streams]
    is_pending = np.ones(len(gap_rows), bool)
    for row_count in range(1, _MAX_LATE_ROWS + 1):
        previous_rows = np.minimum(gap_rows + row_count, len(times) - 1)
        is_pending &= steps[previous_rows] >= 0
        elapsed = times[previous_rows] + steps[previous_rows] - times[gap_rows]
        is_continuous[gap_rows] |= is_pending & (elapsed <= (row_count + 1.5) * typical_steps)
    return is_continuous, int(np.count_nonzero(~is_continuous & np.isfinite(steps))), *compute_means()


def _format_gap_note(
    times: np.ndarray, is_continuous: np.ndarray, boundaries: np.ndarray, gap_count: int
) -> str:
    gap_rows = np.setdiff1d(np.flatnonzero(~is_continuous), boundaries[1:] - 1)
    longest = np.nanquantile(np.abs(times[gap_rows + 1] - times[gap_rows]), 0.99, method="higher")
    return (
        f"gaps or negative time steps: {gap_count:,}, of which 99% are at most {longest:.4g} long; "
        "--max_gap sets the longest step that is not a gap"
    )


def _infer_units(first_times: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Return the seconds per unit of Unix times, of steps below 1 (s) and above a million (ns), or NaN."""
    units = np.where(steps < 0.9, 1, np.where(steps >= 1e6, 1e-9, np.nan))
    for unit in (1, 1e-3, 1e-6, 1e-9):
        # A device's uptime in ns can look like a Unix time in ms, at a step of many odd hours.
        is_plausible = (steps * unit < 3600) | (np.round(steps * unit) % 3600 == 0)
        units[(first_times * unit > 1.01e9) & (first_times * unit < 2.5e9) & is_plausible] = unit
    return units


def _round_step(step: float, error: float) -> float:
    """Return the step of the rate with the fewest digits that lies within the relative `error`."""
    candidates = (
        value
        for digits in range(7)
        for value in (1 / float(f"{1 / step:.{digits}e}"), float(f"{step:.{digits}e}"))
    )
    return next((value for value in candidates if abs(value / step - 1) <= error + 1e-5), step)
