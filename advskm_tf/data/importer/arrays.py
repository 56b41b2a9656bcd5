"""Reading of pre-segmented windows from container files."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from advskm_tf.data.importer import channels, cleaning
from advskm_tf.data.importer.clocks import RATE_TOLERANCE
from advskm_tf.data.importer.containers import Arrays, pop_sample_rate
from advskm_tf.data.importer.diagnostics import Diagnostics
from advskm_tf.data.importer.limits import require_within_limit
from advskm_tf.data.importer.name_normalization import (
    MISSING_CODE,
    Vocabulary,
    create_label_vocabulary,
    find_unlabeled_in_labeled_domains,
    get_natural_sort_key,
    match_names,
    normalize_name,
)
from advskm_tf.data.importer.options import ImportOptions
from advskm_tf.data.importer.paths import InputFile, get_default_domains
from advskm_tf.data.importer.resampling import resample_values
from advskm_tf.data.importer.torch_files import TORCH_SUFFIX
from advskm_tf.data.importer.window_index import WindowIndex, WindowSet
from advskm_tf.data.overlap import locate_windows
from advskm_tf.data.types import SPLITS, UNLABELED
from advskm_tf.utils.errors import UserError


def read_arrays(
    files: Sequence[InputFile], contents: Iterable[Arrays], options: ImportOptions, diagnostics: Diagnostics
) -> WindowIndex:
    """Index the windows in each file's arrays, dropping those that have a missing value or no domain."""
    domains, labels = Vocabulary("domains"), create_label_vocabulary(options.missing_labels, is_exact=True)
    channel_names, has_class_order = list(options.channels), False
    x_parts, rates, label_parts, split_parts = [], [], [], []
    domain_parts: list[Any] = []
    for file, arrays in zip(files, contents, strict=True):
        rates.append(pop_sample_rate(arrays) or options.sample_rate)
        x, channel_names = _select_channels(file.path, arrays, channel_names, options)
        x_parts.append(x)
        require_within_limit("values", sum(x.size for x in x_parts), file.path)
        label_parts.append(
            np.full(len(x), MISSING_CODE)
            if options.trained_on
            else _encode_labels(file, arrays, len(x), labels)
        )
        split_parts.append(_get_split_ids(file, arrays, len(x)))
        has_class_order |= "class_names" in arrays
        domain_parts.append(
            domains.encode_cells(_get_vector(file.path, arrays, "domain", len(x)), file.path)
            if "domain" in arrays
            else None
        )
    unnamed = [index for index, codes in enumerate(domain_parts) if codes is None]
    for index, name in zip(
        unnamed, get_default_domains([files[index] for index in unnamed], options), strict=True
    ):
        domain_parts[index] = np.full(len(x_parts[index]), domains.add_name(name, files[index].path))
    origins = pl.concat(
        pl.DataFrame({"file": index, "start": np.arange(len(x)), "end": np.arange(len(x)) + 1})
        for index, x in enumerate(x_parts)
    )
    sample_rate = (
        options.trained_on.sample_rate
        if options.trained_on
        else options.sample_rate or min(filter(None, rates), default=None)
    )
    x = _concatenate_windows(files, x_parts, rates, sample_rate, options, diagnostics)
    is_complete = np.ones(len(x), bool)
    for channel, name in enumerate(channel_names) if options.drop_sentinels else ():
        if len(indices := cleaning.find_sentinels(values := x[..., channel].ravel())):
            is_complete[indices // x.shape[1]] = False
            file_index, window = origins.row(int(indices[0] // x.shape[1]))
            location = f"{files[file_index].path}, window {window}, channel {name!r}"
            diagnostics.notes.append(
                cleaning.format_sentinel_note(location, values[indices[0]], len(indices))
            )
    offsets = cleaning.choose_offsets(list(np.moveaxis(x, 2, 0)), options)
    with np.errstate(over="ignore"):
        x = (x - offsets if offsets else x).astype(np.float32, copy=False)
    is_complete &= np.isfinite(x).all(axis=(1, 2))
    domain_codes, label_codes = np.concatenate(domain_parts), np.concatenate(label_parts)
    indices = np.flatnonzero(is_complete & (domain_codes != MISSING_CODE))
    diagnostics.drop_counts["windows with a missing value"] = int((~is_complete).sum())
    diagnostics.drop_counts["windows without a domain"] = int(is_complete.sum()) - len(indices)
    if not len(indices):
        raise UserError(f"{files[0].path} holds only {' and '.join(diagnostics.format_drops())}")
    domain_codes, label_codes = domain_codes[indices], label_codes[indices]
    segment_ids, starts = (
        (indices, 0 * indices)
        if options.trained_on
        else locate_windows(x if len(indices) == len(x) else x[indices])
    )
    split_ids = np.concatenate(split_parts)
    if (segment_count := len(np.unique(segment_ids))) < len(indices) and (split_ids < 0).any():
        diagnostics.notes.append("windows overlap, so they are split in blocks that share no sample")
    target_windows = WindowSet(indices, domain_codes, label_codes, segment_ids, starts)
    is_kept = ~(options.drop_unlabelled & find_unlabeled_in_labeled_domains(label_codes, domain_codes))
    diagnostics.drop_counts["windows without a label"] = int((~is_kept).sum())
    label_names = labels.get_names()
    diagnostics.notes += [*domains.format_notes(), *labels.format_notes()]
    return WindowIndex(
        x,
        WindowSet(*(array[is_kept] for array in vars(target_windows).values())),
        target_windows,
        origins[indices],
        domains.get_names(),
        label_names,
        sorted(
            range(len(label_names)),
            key=None if has_class_order else lambda code: get_natural_sort_key(label_names[code]),
        ),
        channel_names,
        diagnostics,
        {
            "sample_rate": sample_rate,
            "channel_offsets": offsets,
            "has_shared_samples": len(
                np.unique(segment_ids.astype(np.int64) * (domain_codes.max() + 1) + domain_codes)
            )
            > segment_count,
        },
        is_presegmented=True,
        split_ids=split_ids if (split_ids >= 0).any() else None,
    )


def _select_channels(
    file: Path, arrays: Arrays, patterns: list[str], options: ImportOptions
) -> tuple[np.ndarray, list[str]]:
    """Return the channels of `patterns`, or all if it is empty, as [window, time, channel] with names."""
    keys = sorted(arrays.keys() & {"x", "X"})[-1:] or [key for key, array in arrays.items() if array.ndim > 2]
    if len(keys) != 1:
        raise UserError(
            f"{file} must hold windows, like the first file, in an array x or in its only 3-D array"
        )
    x = arrays[keys[0]]
    if x.ndim != 3 or not x.size or x.dtype.kind not in "fiub":
        raise UserError(
            f"{file}: x must be numeric with shape [window, time, channel], not {x.dtype} {x.shape}"
        )
    is_ordered = file.suffix.lower() == ".ts"
    is_identified = options.window == x.shape[1] or np.size(arrays.get("channel_names", ())) == x.shape[2]
    channels_first = options.channels_first
    if channels_first is None and file.suffix.lower() == TORCH_SUFFIX:
        # AdaTime's published files have either order, and its loaders take the shorter axis as the channels.
        channels_first = x.shape[1] <= x.shape[2]
    if channels_first is None and x.shape[2] > x.shape[1] and not (is_ordered or is_identified):
        raise UserError(
            f"{file}: x has the shape {x.shape}, with more channels than time steps; pass --channels_first "
            "if it is [window, channel, time], or --nochannels_first"
        )
    x = x.transpose(0, 2, 1) if channels_first and not is_ordered else x
    require_within_limit("samples in a window", x.shape[1], file)
    require_within_limit("columns", x.shape[2], file)
    if "channel_names" in arrays:
        names = [normalize_name(str(name)) for name in _get_vector(file, arrays, "channel_names", x.shape[2])]
        for rule in options.rename:
            pattern, _, new_name = rule.rpartition("=")
            names = [new_name if match_names(pattern, [name]) else name for name in names]
    else:
        names = patterns or [str(index) for index in range(x.shape[2])]
        if len(names) != x.shape[2]:
            raise UserError(f"{file}: x has {x.shape[2]} channels, not {len(names)}; see --channels_first")
    indices = channels.find_channel_indices(names, patterns or names, file)
    x = x if indices == list(range(len(names))) else x[:, :, indices]
    return x.astype(np.result_type(x.dtype, np.float32), copy=False), [names[index] for index in indices]


def _concatenate_windows(
    files: Sequence[InputFile],
    parts: list[np.ndarray],
    rates: list[float | None],
    output_rate: float | None,
    options: ImportOptions,
    diagnostics: Diagnostics,
) -> np.ndarray:
    """Resample the parts whose rate is known and differs, and check that all have one window length."""
    for index, (file, x, rate) in enumerate(zip(files, parts, rates, strict=True)):
        if rate and output_rate and abs(np.log(rate / output_rate)) > RATE_TOLERANCE:
            ratio = rate / output_rate
            require_within_limit("values", int(x.size / ratio), file.path)
            new_times = np.arange(max(round(x.shape[1] / ratio), 1)) * ratio
            x = parts[index] = resample_values(
                np.arange(x.shape[1]), x.swapaxes(0, 1), new_times, ratio
            ).swapaxes(0, 1)
            diagnostics.notes.append(f"resampled {file.path} from {rate:.4g} Hz to {output_rate:.4g} Hz")
        if x.shape[1] != (window_length := options.window or parts[0].shape[1]):
            raise UserError(
                f"{file.path}: x has shape {x.shape}, as [window, time, channel], "
                f"but time must be {window_length}"
            )
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _get_split_ids(file: InputFile, arrays: Arrays, window_count: int) -> np.ndarray:
    """Return each window's index in `SPLITS`, from the file's name or its boolean array `train`, or -1."""
    is_training = arrays.get("train", np.empty(0))
    if is_training.dtype == bool and is_training.size == window_count:
        return np.where(is_training.ravel(), SPLITS.index("train"), SPLITS.index("test"))
    return np.full(window_count, SPLITS.index(file.fields["split"]) if "split" in file.fields else -1)


def _encode_labels(file: InputFile, arrays: Arrays, window_count: int, labels: Vocabulary) -> np.ndarray:
    if "y" not in arrays:
        return np.full(window_count, labels.add_name(file.fields.get("label", ""), file.path))
    y = _get_vector(file.path, arrays, "y", window_count)
    if y.dtype.is_numeric():
        y = y.cast(pl.Float64).fill_nan(None).replace(UNLABELED, None)
    if "class_names" in arrays:
        names = _get_vector(file.path, arrays, "class_names", arrays["class_names"].size).cast(pl.String)
        for name in names:
            labels.add_name(name, file.path)
        if y.dtype.is_numeric():
            if len(invalid_labels := y.filter(~y.is_in([*map(float, range(len(names)))]))):
                raise UserError(
                    f"{file.path}: y holds {invalid_labels[0]:g}, "
                    f"but class_names has indices 0 to {len(names) - 1}"
                )
            y = names.gather(y.cast(pl.UInt32))
    return labels.encode_cells(y, file.path)


def _get_vector(file: Path, arrays: Arrays, key: str, length: int) -> pl.Series:
    array = arrays[key]
    if array.shape not in ((length,), (length, 1), (1, length)) or array.dtype.kind not in "fiubUS":
        raise UserError(f"{file}: {key} must be {length} numbers or strings, not {array.dtype} {array.shape}")
    if array.dtype.kind == "S":
        array = np.char.decode(array, errors="replace")
    return pl.Series(array.ravel())
