"""Building of records from a public archive, exactly once even when several jobs request them."""

import importlib
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from advskm_tf.data import records
from advskm_tf.data.builtin import normalization
from advskm_tf.data.builtin.archives import ArchiveError
from advskm_tf.data.builtin.public import PUBLIC_DATASETS
from advskm_tf.data.types import SPLITS, Split, Windows
from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import remove_partial_files, write_text

logger = logging.getLogger(__name__)


def find_incomplete_domains(name: str, domains: Sequence[str], datadir: Path) -> list[str]:
    """Return those of `domains` that lack the record of at least one split."""
    return [domain for domain in domains if len(_find_stored_splits(name, domain, datadir)) < len(SPLITS)]


def build_records(name: str, required_domains: Sequence[str], datadir: Path, normalize: str) -> None:
    """Build the missing records of a public data set, under a file lock.

    Parameters
    ----------
    name : str
        A key of PUBLIC_DATASETS.
    required_domains : sequence of str
        If their records all exist, nothing is read or written. Otherwise every domain that has no record
        is built too, so that the archive is read only once.
    datadir : Path
        Holds the records and the archive, which is downloaded if it is not found.
    normalize : {"meanstd", "minmax", "none"}
    """
    if not find_incomplete_domains(name, required_domains, datadir):
        return
    dataset = PUBLIC_DATASETS[name]
    with _lock_dataset(name, datadir):
        if not find_incomplete_domains(name, required_domains, datadir):
            return
        remove_partial_files(records.get_record_directory(datadir))
        unbuilt_domains = [
            domain for domain in dataset.info.domains if not _find_stored_splits(name, domain, datadir)
        ]
        pending_domains = dict.fromkeys(
            unbuilt_domains + find_incomplete_domains(name, required_domains, datadir)
        )
        reader = importlib.import_module(f"advskm_tf.data.builtin.readers.{dataset.reader_module}")
        with dataset.archive.open_contents(datadir) as contents:
            domain_splits = dict(reader.read_domains(contents, dataset.info, normalize))
            if not domain_splits:
                raise ArchiveError("it holds no usable recording")
        if unexpected_domains := [domain for domain in domain_splits if domain not in dataset.info.domains]:
            logger.warning("%s: dropped %d unexpected domains", name, len(unexpected_domains))
        built_domains = [domain for domain in pending_domains if domain in domain_splits]
        for domain in built_domains:
            _write_missing_records(name, domain, domain_splits[domain], datadir, normalize)
        logger.info(
            "%s: built the records of %d domains in %s",
            name,
            len(built_domains),
            records.get_record_directory(datadir),
        )


def validate_normalization(name: str, domain: str, train: Windows, datadir: Path, normalize: str) -> None:
    """Raise `UserError` if `train` was not normalised with `normalize`; only warn for CoDATS's records."""
    if not PUBLIC_DATASETS[name].uses_normalize or not len(train):
        return
    detected = normalization.detect_normalization(train.x)
    if detected == normalize:
        return
    path = records.get_record_path(datadir, name, domain, "train")
    mismatch = f"{path} is scaled as by --normalize={detected}, not {normalize}"
    # CoDATS's training ignores --normalize, so its scripts never pass it, however its records were built.
    if normalize == normalization.DEFAULT and not _get_marker_path(name, domain, datadir).exists():
        logger.warning("Warning: %s; another program wrote it, so it is used unchanged", mismatch)
        return
    raise UserError(f"{mismatch}; pass --normalize={detected}, or build new records in another --datadir")


@contextmanager
def _lock_dataset(name: str, datadir: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout

    directory = records.get_record_directory(datadir)
    lock = FileLock(directory / f".{name}.lock")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(blocking=False)
    except Timeout:
        logger.info("%s: waiting for another job that is building the records", name)
        lock.acquire()
    except OSError as error:
        raise UserError(
            f"records of {name} are missing, and cannot be built in {directory}: {error.strerror}; "
            "choose a --datadir that is writable"
        ) from error
    try:
        yield
    finally:
        lock.release()


def _write_missing_records(
    name: str, domain: str, splits: dict[Split, Windows], datadir: Path, normalize: str
) -> None:
    paths = {split: records.get_record_path(datadir, name, domain, split) for split in SPLITS}
    stored_splits = _find_stored_splits(name, domain, datadir)
    for split in stored_splits:
        # Completing records of another partition or normalisation could leak a training window into test.
        if not _are_windows_close(records.read_record(paths[split]), splits[split]):
            raise UserError(
                f"domain {domain} of {name} lacks a record, and {paths[split]} was built from other data or "
                "settings; restore the missing record, or delete the domain's others to rebuild all three"
            )
    if PUBLIC_DATASETS[name].uses_normalize and normalize != normalization.DEFAULT:
        write_text(_get_marker_path(name, domain, datadir), f"{normalize}\n")
    else:
        _get_marker_path(name, domain, datadir).unlink(missing_ok=True)
    for split in SPLITS:
        if split not in stored_splits:
            records.write_record(paths[split], splits[split])
            logger.debug("%s: %d windows", paths[split], len(splits[split]))


def _find_stored_splits(name: str, domain: str, datadir: Path) -> list[Split]:
    return [split for split in SPLITS if records.get_record_path(datadir, name, domain, split).exists()]


def _are_windows_close(stored: Windows, built: Windows) -> bool:
    if not np.array_equal(stored.y, built.y):
        return False
    return not len(built) or (stored.x.shape == built.x.shape and np.allclose(stored.x, built.x, atol=1e-4))


def _get_marker_path(name: str, domain: str, datadir: Path) -> Path:
    """Return the path of the file that marks records built by this package with a non-default --normalize."""
    return records.get_record_directory(datadir) / f"{name}_{domain}.normalize"
