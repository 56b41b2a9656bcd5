"""`NAME.dataset.yaml`, the file that makes a set of imported records a data set."""

from pathlib import Path

from advskm_tf.data import records
from advskm_tf.data.types import DatasetInfo, parse_dataset_info
from advskm_tf.utils.files import read_yaml, require_plain_name
from advskm_tf.utils.stored_format import report_damage, require_supported_version, write_versioned_yaml

_SUFFIX = ".dataset.yaml"


def get_info_path(name: str, datadir: Path) -> Path:
    """Return the path of the data set's YAML file."""
    require_plain_name("data set", name)
    return records.get_record_directory(datadir) / f"{name}{_SUFFIX}"


def list_imported_datasets(datadir: Path) -> list[str]:
    """Return the sorted names of the imported data sets."""
    paths = records.get_record_directory(datadir).glob(f"*{_SUFFIX}")
    return sorted(path.name.removesuffix(_SUFFIX) for path in paths if path.exists())


def get_dataset_revision(name: str, datadir: Path) -> tuple[int, int] | None:
    """Return a value that changes whenever an import replaces the data set's records."""
    try:
        status = get_info_path(name, datadir).stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns


def read_dataset_info(name: str, datadir: Path) -> DatasetInfo | None:
    """Return the `DatasetInfo` of an imported data set, or None if there is none of that name."""
    path = get_info_path(name, datadir)
    if not path.exists():
        return None
    with report_damage(path, "delete it with its records, and import again"):
        content = read_yaml(path)
        require_supported_version(content["format_version"], path)
        return parse_dataset_info(content)


def write_dataset_info(info: DatasetInfo, directory: Path) -> None:
    """Write the data set's YAML file into `directory`, which holds its records."""
    write_versioned_yaml(directory / f"{info.name}{_SUFFIX}", info.to_dict())
