"""The model file: one .npz with a JSON header, and no pickle."""

import json
import os
import zipfile
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np

from fastcf.data.ids import Ids
from fastcf.errors import InputError
from fastcf.io.safe_writing import atomic, locked_if_shared
from fastcf.kernels.sparse.building import checked
from fastcf.kernels.sparse.csr import CSR
from fastcf.runtime import memory

_HEADER = "fastcf"
_LARGEST = 1e30  # nothing that a model learns comes near, and float32 sums of such values stay finite


def write(path: str | PathLike, header: Mapping[str, Any], parts: Mapping[str, Any]) -> None:
    """Save vocabularies, sparse matrices and arrays under their names."""
    arrays = {_HEADER: np.array(json.dumps(header, default=_as_json)), **_as_arrays(parts)}
    with locked_if_shared(path), atomic(path) as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def _as_json(value: Any) -> Any:
    if not isinstance(value, np.generic):
        raise InputError(f"a model's arguments must be numbers, text or lists to be saved, not {type(value).__name__}")
    return value.item()


def _as_arrays(parts: Mapping[str, Any]) -> dict[str, np.ndarray]:
    arrays: dict[str, np.ndarray] = {}
    for name, part in parts.items():
        if isinstance(part, Ids):
            arrays |= {f"{name}.{key}": array for key, array in part.to_arrays().items()}
        elif isinstance(part, CSR):
            arrays |= {f"{name}.{key}": getattr(part, key) for key in ("indptr", "indices", "data")}
        else:
            arrays[name] = np.asarray(part)
            if arrays[name].dtype == object:  # which only pickle could hold
                raise InputError(f"cannot save {name!r}: a part is a NumPy array of numbers, Ids or a kernels.CSR")
    return arrays


def is_model(path: str) -> bool:
    """Whether `path` is a model file, by its first member's name, even if it is cut short."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        start = file.read(40)
    return start.startswith(b"PK") and start.endswith(f"{_HEADER}.npy".encode())


class Archive:
    """An opened model file. It may come from anywhere, so each part is checked as it is taken."""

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
            except InputError:
                raise
            except KeyError:
                raise InputError("it is not a fastcf model; make one with `fastcf fit`") from None
            except Exception as error:  # zipfile and NumPy have a dozen ways to say that bytes are broken
                raise InputError(f"it is cut short, damaged or not a fastcf model ({error})") from None

    def put(self, parts: Mapping[str, Any]) -> None:
        """Add parts that an earlier format lacks."""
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
    ) -> np.ndarray:
        """An array of that type and shape (None: any length), with every value from `low` to `high`."""
        array = self._raw(name)
        fits = array.ndim == len(shape) and all(
            want in (None, got) for want, got in zip(shape, array.shape, strict=True)
        )
        is_kind = array.dtype in (dtype if isinstance(dtype, tuple) else (dtype,))
        if not fits or not is_kind or (array.size and not low <= array.min() <= array.max() <= high):
            raise InputError(f"its part {name!r} does not agree with the rest")
        return np.require(array, requirements="C")

    def matrix(self, name: str, shape: tuple[int, int]) -> CSR:
        indptr, indices, data = (self._raw(f"{name}.{key}") for key in ("indptr", "indices", "data"))
        return checked(indptr, indices, data, shape)

    def ids(self, name: str) -> Ids:
        prefix = f"{name}."
        return Ids.from_arrays(
            {key.removeprefix(prefix): a for key, a in self._arrays.items() if key.startswith(prefix)}
        )
