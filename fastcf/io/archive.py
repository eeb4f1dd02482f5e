"""The format of a saved model: one .npz file of named arrays with a JSON header. It never uses pickle."""

import json
import os
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from typing import Any

import numpy as np
import pyarrow as pa

from fastcf.data.arrays import text, text_buffers, trimmed
from fastcf.data.ids import Ids, stored_text
from fastcf.errors import InputError
from fastcf.io.writing import atomic, locked_if_shared
from fastcf.kernels.sparse.csr import CSR, checked
from fastcf.runtime import blocks, memory

_HEADER = "fastcf"  # the name of the array that holds the JSON header; it comes first in the file
_UP_TO_FIRST_NAME = 30 + len(f"{_HEADER}.npy")  # in a zip file, the first member's name follows a 30-byte header
# The largest value accepted by default. No learned value comes near it, and float32 sums of such values stay finite.
_LARGEST = 1e30
_NARROW_TYPES = {  # in which each type may be stored
    "int32": ("uint8", "uint16"),
    "uint32": ("uint8", "uint16"),
    "int64": ("uint8", "uint16", "uint32"),
    "float64": ("uint8", "uint16", "uint32", "float32"),
}
_LEAST_NARROWED_BYTES = 1 << 12
_SAMPLED_VALUES = 1000  # most types that are too small fail on these already


def write(path: str | PathLike, header: Mapping[str, Any], parts: Mapping[str, Any]) -> None:
    """Write a model file atomically. `parts` maps each name to an `Ids`, a `CSR`, Arrow text or a NumPy array."""
    whole = _as_arrays(parts)
    size = sum(array.size for array in whole.values())
    narrow = dict(zip(whole, blocks.in_order(_narrowest, whole.values(), size), strict=True))
    types = {name: array.dtype.name for name, array in whole.items() if narrow[name] is not array}
    arrays = {_HEADER: np.array(json.dumps({**header, "types": types}, default=_as_json)), **narrow}
    with locked_if_shared(path), atomic(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _narrowest(array: np.ndarray) -> np.ndarray:
    """Return a large array in the smallest type that holds its values exactly. Stars take a byte, and not eight."""
    if array.nbytes < _LEAST_NARROWED_BYTES or array.dtype.name not in _NARROW_TYPES:
        return array
    sample = array.ravel()[:: array.size // _SAMPLED_VALUES + 1]
    with np.errstate(invalid="ignore", over="ignore"):
        for kind in _NARROW_TYPES[array.dtype.name]:
            if (sample.astype(kind) == sample).all() and ((narrow := array.astype(kind)) == array).all():
                return narrow
    return array


def _as_json(value: Any) -> Any:
    """Convert a NumPy scalar to a Python value for `json.dumps`, and refuse any other type."""
    if not isinstance(value, np.generic):
        raise InputError(f"a model's arguments must be numbers, text or lists to be saved, not {type(value).__name__}")
    return value.item()


def _as_arrays(parts: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Flatten a model's named ids, sparse matrices and arrays into plain NumPy arrays.

    For example, a matrix "w" becomes "w.indptr", "w.indices" and "w.data".
    """
    arrays: dict[str, np.ndarray] = {}
    for name, part in parts.items():
        if isinstance(part, Ids):
            arrays |= {f"{name}.{key}": array for key, array in part.to_arrays().items()}
        elif isinstance(part, pa.Array):
            arrays[f"{name}_offsets"], arrays[f"{name}_bytes"] = text_buffers(part.fill_null(text("")))
        elif isinstance(part, CSR):
            arrays |= {f"{name}.{key}": getattr(part, key) for key in ("indptr", "indices", "data")}
        else:
            arrays[name] = np.asarray(part)
            if arrays[name].dtype == object:  # which only pickle could hold
                raise InputError(f"cannot save {name!r}: a part is a NumPy array of numbers, Ids or a kernels.CSR")
    return arrays


def is_model(path: str) -> bool:
    """Return whether `path` is a model file. Only the first bytes are read, so a truncated model counts too."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(_UP_TO_FIRST_NAME)
    return start.startswith(b"PK") and start.endswith(f"{_HEADER}.npy".encode())


class Archive:
    """A model file, loaded into memory. It holds named arrays, sparse matrices and sets of ids.

    The file is not trusted, so each of them is validated when it is requested.
    """

    def __init__(self, path: str | PathLike):
        with open(path, "rb") as file:
            try:
                with zipfile.ZipFile(file) as members:
                    memory.require(2 * sum(info.file_size for info in members.infolist()), "it", "free some")
                    self._arrays = {
                        name.removesuffix(".npy"): np.lib.format.read_array(members.open(name), allow_pickle=False)
                        for name in members.namelist()
                    }
                self.header = dict(json.loads(self._arrays[_HEADER].item()))
                self._widen(dict(self.header.get("types", {})))
            except InputError:
                raise
            except KeyError:
                raise InputError("it is not a fastcf model; make one with `fastcf fit`") from None
            except Exception as error:  # zipfile and NumPy have a dozen ways to say that bytes are broken
                raise InputError(f"it is cut short, damaged or not a fastcf model ({error})") from None

    def _widen(self, types: Mapping[str, str]) -> None:
        """Give the arrays that were stored in a smaller type their own `types` back."""
        for name, kind in types.items():
            if self._raw(name).dtype.name not in _NARROW_TYPES.get(kind, ()):
                raise InputError(f"its part {name!r} does not agree with the rest")
        size = sum(self._arrays[name].size for name in types)
        memory.require(8 * size, "it", "free some")
        widened = blocks.in_order(lambda name: self._arrays[name].astype(types[name]), types, size)
        self._arrays |= dict(zip(types, widened, strict=True))

    def put(self, parts: Mapping[str, Any]) -> None:
        """Add named arrays, matrices or ids in memory only, to fill in what a file of an older format version lacks."""
        self._arrays |= _as_arrays(parts)

    def __contains__(self, name: str) -> bool:
        return name in self._arrays

    def _raw(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            raise InputError(f"its part {name!r} is missing")
        return self._arrays[name]

    def array(
        self,
        name: str,
        dtype: type | tuple[type, ...],
        shape: tuple[int | None, ...],
        low: float = -_LARGEST,
        high: float = _LARGEST,
        allows_nan: bool = False,
    ) -> np.ndarray:
        """Return the named array, after checking its dtype, its shape and that all values lie from `low` to `high`.

        None in `shape` allows any length on that axis.
        """
        array = self._raw(name)
        has_shape = array.ndim == len(shape) and all(
            want in (None, got) for want, got in zip(shape, array.shape, strict=True)
        )
        has_dtype = array.dtype in (dtype if isinstance(dtype, tuple) else (dtype,))
        values = np.nan_to_num(array, posinf=np.inf, neginf=-np.inf) if allows_nan and has_dtype else array
        if not has_shape or not has_dtype or (array.size and not low <= values.min() <= values.max() <= high):
            raise InputError(f"its part {name!r} does not agree with the rest")
        return np.require(array, requirements="C")

    def matrix(self, name: str, shape: tuple[int, int]) -> CSR:
        """Return the named sparse matrix, after checking that it is a valid CSR matrix of this shape."""
        indptr, indices, data = (self._raw(f"{name}.{key}") for key in ("indptr", "indices", "data"))
        return checked(indptr, indices, data, shape)

    def texts(self, name: str, length: int) -> pa.Array:
        """Return the named column of text, which must have this `length`. An empty value becomes null."""
        with suppress(KeyError, ValueError):
            if len(column := stored_text(self._arrays, name)) == length:
                return trimmed(column)
        raise InputError(f"its part {name!r} does not agree with the rest")

    def ids(self, name: str) -> Ids:
        """Return the named set of user or item ids."""
        prefix = f"{name}."
        return Ids.from_arrays(
            {key.removeprefix(prefix): a for key, a in self._arrays.items() if key.startswith(prefix)}
        )
