"""The version that every stored format carries."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from advskm_tf.utils.errors import UserError
from advskm_tf.utils.files import write_yaml

FORMAT_VERSION = 2


def require_supported_version(version: int, origin: object) -> None:
    """Raise `UserError` if `origin`, a file or another stored object, has a newer format."""
    if version > FORMAT_VERSION:
        raise UserError(f"{origin} was written by a newer version of advskm-tf; upgrade to read it")


@contextmanager
def report_damage(path: Path, remedy: str = "") -> Iterator[None]:
    """Turn a missing key or a value of the wrong type in the block into a `UserError` that names `path`."""
    try:
        yield
    except UserError:
        raise
    except (AttributeError, EOFError, KeyError, TypeError, ValueError, zipfile.BadZipFile) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UserError("; ".join(filter(None, [f"{path} is damaged: {cause}", remedy]))) from error


def write_versioned_yaml(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` with `format_version` as the last key, so that any truncation is detected."""
    write_yaml(path, {**content, "format_version": FORMAT_VERSION}, sort_keys=False)


def encode_arrays(arrays: Mapping[str, Any]) -> bytes:
    """Return the content of an `.npz` file that holds `arrays` and the version."""
    np.savez(buffer := io.BytesIO(), format_version=FORMAT_VERSION, **arrays)
    return buffer.getvalue()


def decode_arrays(content: bytes) -> dict[str, np.ndarray]:
    """Return the arrays that `encode_arrays` serialised."""
    with np.load(io.BytesIO(content)) as file:
        arrays = dict(file)
    require_supported_version(int(arrays.pop("format_version")), "this model")
    return arrays


def add_key_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return `arrays` under the keys `<prefix>/<key>`."""
    return {f"{prefix}/{key}": value for key, value in arrays.items()}


def select_key_prefix(prefix: str, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return the arrays that `add_key_prefix` renamed, under their original keys."""
    return {key[len(prefix) + 1 :]: value for key, value in arrays.items() if key.startswith(f"{prefix}/")}
