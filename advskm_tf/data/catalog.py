"""Lookup and loading of every data set: the simulated one, the public ones, and the imported ones."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from advskm_tf.data import records
from advskm_tf.data.builtin import builder, demo, normalization
from advskm_tf.data.builtin.public import PUBLIC_DATASETS
from advskm_tf.data.importer import dataset_info
from advskm_tf.data.types import SPLITS, DatasetInfo, ImportedDatasetInfo, Split, Windows
from advskm_tf.utils.errors import UserError, require_choice

logger = logging.getLogger(__name__)

BUILT_IN_DATASETS: dict[str, DatasetInfo] = {
    demo.DATASET_INFO.name: demo.DATASET_INFO,
    **{name: dataset.info for name, dataset in PUBLIC_DATASETS.items()},
}


def get_dataset_info(name: str, datadir: Path) -> DatasetInfo:
    """Return the `DatasetInfo` of a built-in data set or of one imported into `datadir`; read no record."""
    if name in BUILT_IN_DATASETS:
        return BUILT_IN_DATASETS[name]
    imported_names = dataset_info.list_imported_datasets(datadir)
    if name in imported_names and (info := dataset_info.read_dataset_info(name, datadir)):
        return info
    choices = ", ".join([*BUILT_IN_DATASETS, *imported_names])
    if name == "watch_noother":
        raise UserError(
            f"data set 'watch_noother' is in CoDATS's scripts but has no download; choose from {choices}"
        )
    raise UserError(f"unknown data set {name!r}; choose from {choices}")


def has_records(info: DatasetInfo, domains: Sequence[str], datadir: Path) -> bool:
    """Return whether `domains` load without a download, and an imported data set still has this layout."""
    if info.name == demo.DATASET_INFO.name:
        return True
    if not all(records.get_record_path(datadir, info.name, domain, "train").exists() for domain in domains):
        return False
    if info.name in PUBLIC_DATASETS:
        return True
    stored = dataset_info.read_dataset_info(info.name, datadir)
    return stored is not None and replace(stored, class_names=info.class_names) == info


def load_domain(
    info: DatasetInfo,
    domain: str,
    datadir: Path,
    normalize: str = normalization.DEFAULT,
    is_target: bool = False,
) -> dict[Split, Windows]:
    """Load the windows of one domain. Missing records of a public data set are built first.

    Parameters
    ----------
    info : DatasetInfo
        As `get_dataset_info` returns it.
    domain : str
        One of `info.domains`.
    datadir : Path
        Holds the archives, and the records in `tfrecords`.
    normalize : {"meanstd", "minmax", "none"}
        The normalisation with which a public data set's records are built, and which existing ones must
        have. It does not affect `demo`, `ucihar` or an imported data set.
    is_target : bool
        Selects an imported domain's target records, whose windows and splits do not depend on its labels.

    Returns
    -------
    dict of str to Windows
        The splits "train", "valid" and "test", which have one window shape. A split may be empty.
    """
    name, datadir = info.name, Path(datadir)
    require_choice(f"domain of {name}", domain, info.domains)
    require_choice("--normalize", normalize, normalization.NORMALIZATIONS)
    if name == demo.DATASET_INFO.name:
        return demo.generate_domain(domain)
    if name not in PUBLIC_DATASETS:
        labeled_domains = info.labeled_domains if isinstance(info, ImportedDatasetInfo) else None
        return _read_splits(info, domain, datadir, is_target and domain in (labeled_domains or ()))
    builder.build_records(name, [domain], datadir, normalize)
    if builder.find_incomplete_domains(name, [domain], datadir):
        raise UserError(
            f"{PUBLIC_DATASETS[name].archive.find_file(datadir)} holds no data of domain {domain}"
        )
    splits = _read_splits(info, domain, datadir)
    builder.validate_normalization(name, domain, splits["train"], datadir, normalize)
    return splits


def prepare_dataset(info: DatasetInfo, datadir: Path, normalize: str = normalization.DEFAULT) -> None:
    """Build the missing records, then read every record, so that damage is found before a job needs it.

    Parameters
    ----------
    info : DatasetInfo
        Only a public data set is built; its domains that the archive lacks are skipped with a warning.
    datadir : Path
        Holds the archives, and the records in `tfrecords`.
    normalize : {"meanstd", "minmax", "none"}
        As for `load_domain`.
    """
    name, domains = info.name, list(info.domains)
    if name in PUBLIC_DATASETS:
        builder.build_records(name, domains, datadir, normalize)
        if absent_domains := builder.find_incomplete_domains(name, domains, datadir):
            logger.warning(
                "Warning: the archive of %s holds no data of domains %s", name, ", ".join(absent_domains)
            )
            domains = [domain for domain in domains if domain not in absent_domains]
    window_count = sum(
        len(split) for domain in domains for split in load_domain(info, domain, datadir, normalize).values()
    )
    unit = "simulated windows" if info.is_simulated else "windows"
    logger.info("%s: ready, with %s %s in %d domains", name, f"{window_count:,}", unit, len(domains))


def _read_splits(
    info: DatasetInfo, domain: str, datadir: Path, is_target: bool = False
) -> dict[Split, Windows]:
    paths = {split: records.get_record_path(datadir, info.name, domain, split, is_target) for split in SPLITS}
    for path in paths.values():
        if not path.exists():
            raise UserError(f"{path} is missing; import {info.name} again")
    splits = {split: records.read_record(path) for split, path in paths.items()}
    nonempty_splits = {split: windows for split, windows in splits.items() if len(windows)}
    if not nonempty_splits:
        raise UserError(f"{paths['train']} and its valid and test records hold no windows")
    first_split = next(iter(nonempty_splits.values()))
    shape, class_count = (first_split.x.shape[1], len(info.channel_names)), len(info.class_names)
    for split, windows in nonempty_splits.items():
        if windows.x.shape[1:] != shape:
            raise UserError(f"{paths[split]} holds windows of shape {windows.x.shape[1:]}, not {shape}")
        if windows.y.max() >= class_count:
            raise UserError(
                f"{paths[split]} holds label {windows.y.max()}, but there are {class_count} classes"
            )
    # An empty split takes the window shape of the others, so that they can be concatenated.
    return {split: nonempty_splits.get(split, first_split[:0]) for split in SPLITS}
