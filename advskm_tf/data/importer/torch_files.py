"""Loading of AdaTime's `.pt` files, without PyTorch and without running any code that a file names.

`torch.save` writes a pickle. Each global that it names is replaced by a function of this module that only
rebuilds an array from bytes, and any other global is an error.
"""

import math
import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from advskm_tf.data.importer.limits import require_within_limit
from advskm_tf.utils.errors import UserError

TORCH_SUFFIX = ".pt"
SPLIT_FILE_NAME = re.compile(r"(?P<split>train|valid|val|test)_(?P<domain>.+)\.pt", re.IGNORECASE)

_LEGACY_MAGIC_NUMBER = 0x1950A86A20F9469CFC6C
_STORAGE_DTYPES = {
    **{"DoubleStorage": "f8", "FloatStorage": "f4", "HalfStorage": "f2", "BoolStorage": "?"},
    **{"LongStorage": "i8", "IntStorage": "i4", "ShortStorage": "i2", "CharStorage": "i1"},
    "ByteStorage": "u1",
}


def load_torch_file(file: Path) -> dict[str, np.ndarray]:
    """Return the "samples" of a saved dict as `x`, with three axes, and any "labels" as `y`."""
    try:
        content, storages = _read_archive(file) if zipfile.is_zipfile(file) else _read_legacy_stream(file)
        if not isinstance(content, dict) or "samples" not in content:
            raise UserError(f'{file} must hold a dict with "samples" and "labels", as AdaTime\'s files do')
        arrays = {
            key: _convert_to_array(content[name], storages, file)
            for key, name in (("x", "samples"), ("y", "labels"))
            if content.get(name) is not None
        }
        return arrays | ({"x": arrays["x"][:, None]} if arrays["x"].ndim == 2 else {})
    except (pickle.UnpicklingError, AttributeError, KeyError, OverflowError) as error:
        raise ValueError(error) from error


@dataclass(frozen=True)
class _Tensor:
    """A view of the storage `key`. `offset` and `strides` count elements."""

    dtype: str
    key: str
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _PickledObject:
    """Records the constructor arguments and the state of a NumPy array or dtype."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _RestrictedUnpickler(pickle.Unpickler):
    def __init__(self, stream: IO[bytes], file: Path) -> None:
        super().__init__(stream)
        self._file = file
        # By storage key.
        self.dtypes: dict[str, str] = {}

    def find_class(self, module: str, name: str) -> Any:
        if module == "torch" and name in _STORAGE_DTYPES:
            return _STORAGE_DTYPES[name]
        # New functions, since a pickle can set attributes of what this returns.
        substitutes: dict[str, Callable[..., Any]] = {
            "torch._utils._rebuild_tensor_v2": lambda storage, *view: _Tensor(*storage, *view[:3]),
            "collections.OrderedDict": lambda *items: OrderedDict(*items),
            "numpy.core.numeric._frombuffer": lambda *arguments: _build_array(*arguments),
            "numpy.core.multiarray.scalar": lambda dtype, content: _build_array(
                content, dtype, (), "C"
            ).item(),
            "_codecs.encode": lambda text, _: text.encode("latin-1"),
            **dict.fromkeys(
                ("numpy.core.multiarray._reconstruct", "numpy.ndarray", "numpy.dtype"),
                lambda *arguments: _PickledObject(*arguments),
            ),
        }
        if substitute := substitutes.get(f"{module}.{name}".replace("numpy._core.", "numpy.core.")):
            return substitute
        raise UserError(
            f"{self._file} holds the Python object {f'{module}.{name}'[:100]!r}, which is not loaded; "
            'save only {"samples": ..., "labels": ...}, as plain tensors or NumPy arrays'
        )

    def persistent_load(self, identifier: Any) -> tuple[str, str]:
        _, dtype, key, *_ = identifier
        self.dtypes[key] = dtype
        return dtype, key


def _read_archive(file: Path) -> tuple[Any, dict[str, bytes]]:
    with zipfile.ZipFile(file) as archive:
        require_within_limit("bytes of input", sum(member.file_size for member in archive.infolist()), file)
        root = archive.namelist()[0].partition("/")[0]
        if f"{root}/byteorder" in archive.namelist() and archive.read(f"{root}/byteorder") != b"little":
            raise UserError(f"{file} is big-endian, which is not supported")
        with archive.open(f"{root}/data.pkl") as stream:
            content = (unpickler := _RestrictedUnpickler(stream, file)).load()
        return content, {key: archive.read(f"{root}/data/{key}") for key in unpickler.dtypes}


def _read_legacy_stream(file: Path) -> tuple[Any, dict[str, bytes]]:
    """Read the format before PyTorch 1.6: five pickles, and then each storage after its length."""
    with file.open("rb") as stream:
        unpicklers = [_RestrictedUnpickler(stream, file) for _ in range(5)]
        if unpicklers[0].load() != _LEGACY_MAGIC_NUMBER:
            raise ValueError("torch.save did not write it")
        _, _, content, keys = (unpickler.load() for unpickler in unpicklers[1:])
        storages = {}
        for key in keys:
            require_within_limit("values", count := int.from_bytes(stream.read(8), "little"), file)
            storages[key] = stream.read(count * np.dtype(unpicklers[3].dtypes[key]).itemsize)
    return content, storages


def _convert_to_array(value: Any, storages: dict[str, bytes], file: Path) -> np.ndarray:
    if isinstance(value, _Tensor):
        require_within_limit("values", math.prod(value.shape), file)
        dtype = np.dtype(f"<{value.dtype}")
        offset, strides = value.offset * dtype.itemsize, [size * dtype.itemsize for size in value.strides]
        # The constructor checks that the view lies inside the buffer.
        return np.ndarray(
            value.shape, _require_plain_dtype(dtype), storages[value.key], offset, strides
        ).copy()
    if isinstance(value, _PickledObject):
        _, shape, dtype, is_fortran_order, content = value.state
        return _build_array(content, dtype, shape, "F" if is_fortran_order else "C")
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, list) and all(isinstance(item, int | float | str) for item in value):
        return np.array(value)
    raise ValueError(f"it has a {type(value).__name__} where a tensor or an array is expected")


def _build_array(
    content: bytes, pickled_dtype: _PickledObject, shape: tuple[int, ...], order: Any
) -> np.ndarray:
    dtype = _require_plain_dtype(np.dtype(pickled_dtype.state[1] + pickled_dtype.arguments[0]))
    return np.frombuffer(content, dtype).reshape(shape, order=order).astype(dtype.newbyteorder("="))


def _require_plain_dtype(dtype: np.dtype) -> np.dtype:
    if dtype.kind not in "fiubUS":
        raise ValueError("it has an array of Python objects")
    return dtype
