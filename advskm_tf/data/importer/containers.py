"""Loading of the named arrays in NumPy, MATLAB, HDF5, PyTorch and UEA .ts files."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from advskm_tf.data.importer.limits import require_within_limit
from advskm_tf.data.importer.name_normalization import get_column_key
from advskm_tf.data.importer.torch_files import TORCH_SUFFIX, load_torch_file
from advskm_tf.utils.errors import UserError

Arrays = dict[str, np.ndarray]

CONTAINER_SUFFIXES = (".npz", ".npy", ".mat", ".h5", ".hdf5", ".hdf", ".ts", TORCH_SUFFIX)
_RATE_KEYS = ("sample rate", "samplerate", "sampling rate", "sampling frequency", "fs", "srate", "sfreq")


def load_arrays(file: Path, encoding: str) -> Arrays:
    """Return the arrays of a container file by name. No code that a file holds or names is run."""
    suffix = file.suffix.lower()
    try:
        if suffix == ".ts":
            return _load_ts(file, encoding)
        if suffix == TORCH_SUFFIX:
            return load_torch_file(file)
        if suffix == ".npz":
            return _load_npz(file)
        if suffix == ".npy":
            array = np.lib.format.open_memmap(file, "r")
            require_within_limit("values", array.size, file)
            return dict(_flatten_variables("" if array.ndim < 3 else "x", np.array(array)))
        import h5py

        return _load_hdf5(file) if suffix != ".mat" or h5py.is_hdf5(file) else _load_matlab(file)
    except UserError:
        raise
    except (
        ValueError,
        EOFError,
        OSError,
        IndexError,
        TypeError,
        MemoryError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if "allow_pickle=False" in str(error) or "Python objects" in str(error):
            raise UserError(f"{file} holds Python objects; save names with .astype(str)") from error
        raise UserError(f"{file} is not a valid {suffix} file: {error}") from error


def pop_sample_rate(arrays: Arrays) -> float | None:
    """Remove and return the positive scalar that is named as a sampling rate, if there is one."""
    for name, array in arrays.items():
        is_number = array.size == 1 and array.dtype.kind in "fiu"
        if (
            is_number
            and get_column_key(name.rpartition("/")[2]) in _RATE_KEYS
            and 0 < array.item() < math.inf
        ):
            return float(arrays.pop(name).item())
    return None


def _load_npz(file: Path) -> Arrays:
    with zipfile.ZipFile(file) as archive:
        require_within_limit("bytes of input", sum(member.file_size for member in archive.infolist()), file)
        arrays = {}
        for name in archive.namelist():
            key = name.removesuffix(".npy")
            if (
                key in ("x", "X", "y", "domain", "train", "class_names", "channel_names")
                or get_column_key(key) in _RATE_KEYS
            ):
                with archive.open(name) as member:
                    is_version_1 = np.lib.format.read_magic(member) == (1, 0)
                    read_header = (
                        np.lib.format.read_array_header_1_0
                        if is_version_1
                        else np.lib.format.read_array_header_2_0
                    )
                    require_within_limit("values", math.prod(read_header(member)[0]), file)
                    member.seek(0)
                    arrays[key] = np.lib.format.read_array(member, allow_pickle=False)
        if not arrays.keys() & {"x", "X"}:
            raise UserError(f"{file} has no array x; it has {', '.join(archive.namelist())[:500]}")
        return arrays


def _load_matlab(file: Path) -> Arrays:
    from scipy.io import matlab

    try:
        shapes = {name: shape for name, shape, _ in matlab.whosmat(file)}
        require_within_limit("values", sum(map(math.prod, shapes.values())), file)
        variables = matlab.loadmat(file, simplify_cells=True)
    except matlab.MatReadError as error:
        raise ValueError(error) from error
    # Loading squeezes every array, which would remove the channel axis of windows.
    variables = {
        name: np.reshape(variables[name], shape) if len(shape) > 2 else variables[name]
        for name, shape in shapes.items()
    }
    return dict(_flatten_variables("", variables))


def _load_hdf5(file: Path) -> Arrays:
    import h5py

    with h5py.File(file) as root:
        nodes = {"": root}
        root.visititems(nodes.__setitem__)
        datasets = {
            name: node
            for name, node in nodes.items()
            if isinstance(node, h5py.Dataset) and node.size and not name.startswith("#")
        }
        require_within_limit("values", sum(dataset.size for dataset in datasets.values()), file)
        variables: dict[str, Any] = {
            key: value
            for node in nodes.values()
            for key, value in node.attrs.items()
            if get_column_key(key) in _RATE_KEYS
        }
        for name, dataset in datasets.items():
            values = dataset.asstr()[()] if h5py.check_string_dtype(dataset.dtype) else dataset[()]
            # MATLAB stores its axes in reverse order, and text as UTF-16 code units.
            if dataset.attrs.get("MATLAB_class") == b"char":
                values = "".join(map(chr, values.ravel()))
            variables[name] = np.transpose(values) if "MATLAB_class" in dataset.attrs else values
    return dict(_flatten_variables("", variables))


def _flatten_variables(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the arrays in structs and record arrays, under names joined by slashes."""
    array = np.asarray(value) if not isinstance(value, dict | list) else None
    if array is not None and array.dtype.names:
        value = {key: array[key] for key in array.dtype.names}
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _flatten_variables(f"{name}/{key}".lstrip("/"), member)
    elif array is not None:
        is_text = array.dtype == object and all(isinstance(item, str) for item in array.flat)
        yield name, array.astype(str) if is_text else array


def _load_ts(file: Path, encoding: str) -> Arrays:
    """Read the format of sktime and aeon: one window per line, with colons after each channel."""
    metadata: dict[str, list[str]] = {}
    windows, labels = [], []
    with file.open(encoding=encoding) as stream:
        for line_number, line in enumerate(stream, 1):
            if not (line := line.lstrip("\ufeff").strip()) or line.startswith(("#", "%")):
                continue
            if "@data" not in metadata:
                key, *values = line.lower().split()
                metadata[key] = values[:1]
                continue
            if metadata.get("@timestamps") == ["true"]:
                raise UserError(f"{file} has @timeStamps true, which is not supported; save it as a table")
            channels = line.split(":")
            if ["true"] in (metadata.get("@classlabel"), metadata.get("@targetlabel")):
                labels.append(channels.pop())
            try:
                windows.append(
                    np.loadtxt([text.replace("?", "nan") for text in channels], delimiter=",", ndmin=2).T
                )
            except ValueError as error:
                raise UserError(f"{file}, line {line_number}: {str(error).partition(';')[0]}") from error
            if windows[-1].shape != windows[0].shape:
                raise UserError(
                    f"{file}, line {line_number}: the shape {windows[-1].shape} differs from the first "
                    f"window's {windows[0].shape}; pad or crop all windows to one length"
                )
    if not windows:
        raise UserError(f"{file} has no windows below an @data line")
    return {"x": np.stack(windows)} | (
        {"y": np.array(labels)} if metadata.get("@classlabel") == ["true"] else {}
    )
