"""Writing an imported data set, so that it replaces an old one of the same name atomically."""

import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path

from filelock import FileLock

from advskm_tf.data import records
from advskm_tf.data.catalog import BUILT_IN_DATASETS
from advskm_tf.data.importer import dataset_info
from advskm_tf.data.types import SPLITS, ImportedDatasetInfo, Split, Windows
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.transaction import FileTransaction

MAX_NAME_BYTES = 100


def validate_dataset_name(name: str, datadir: Path) -> None:
    """Raise `UserError` unless `name` can name a new data set, or names the one to replace."""
    # A run's name begins with the data set's, and joins its parts with hyphens.
    if not re.fullmatch(r"\w+", name) or len(name.encode()) > MAX_NAME_BYTES:
        raise UserError(f"--name takes up to {MAX_NAME_BYTES} letters, digits and underscores, not {name!r}")
    for other in [*BUILT_IN_DATASETS, *(set(dataset_info.list_imported_datasets(datadir)) - {name})]:
        if other.casefold() == name.casefold():
            raise UserError(f"the data set {other} already exists; choose another --name")


def write_dataset(
    info: ImportedDatasetInfo, parts: Iterable[tuple[str, Split, bool, Windows]], datadir: Path
) -> None:
    """Write the records and the YAML file. A failure or a kill leaves the old data set or the new one."""
    directory = records.get_record_directory(datadir)
    directory.mkdir(parents=True, exist_ok=True)

    def get_record_name(domain: str, split: Split, is_target: bool) -> str:
        return records.get_record_path(datadir, info.name, domain, split, is_target).name

    with FileLock(directory / f".{info.name}.lock"):
        transaction = FileTransaction(dataset_info.get_info_path(info.name, datadir))
        old_info = dataset_info.read_dataset_info(info.name, datadir)
        old_domains = old_info.domains if old_info else ()
        _require_unused_paths(info.name, set(info.domains) - set(old_domains), datadir)
        old_names = [get_record_name(*record) for record in product(old_domains, SPLITS, (False, True))]
        with transaction.stage_files(old_names) as staging:
            for domain, split, is_target, windows in parts:
                records.write_record(staging / get_record_name(domain, split, is_target), windows)
            dataset_info.write_dataset_info(info, staging)


def _require_unused_paths(name: str, domains: set[str], datadir: Path) -> None:
    """Data set `a` with domain `b_c` has the same file names as data set `a_b` with domain `c`."""
    reserved = {f"{other.name}_{domain}" for other in BUILT_IN_DATASETS.values() for domain in other.domains}
    for domain in sorted(domains):
        for split in SPLITS:
            path = records.get_record_path(datadir, name, domain, split)
            if path.exists() or f"{name}_{domain}" in reserved:
                raise UserError(f"{path} belongs to another data set; choose another --name, or delete it")
