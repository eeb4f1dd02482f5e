"""Numbering integers through a table, which is quicker than hashing where they lie close together."""

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import frozen
from fastcf.runtime import blocks

_BLOCK = 1 << 17


@kernel
def _mark(keys: np.ndarray, is_used: np.ndarray) -> None:
    for key in keys:
        if not is_used[key]:  # threads share the table, and writing again would take its cache lines from them
            is_used[key] = True


def unsigned(keys: np.ndarray) -> np.ndarray:
    """Keys from 0 to the largest int32, as kernels take them."""
    return frozen(keys, np.int32).view(np.uint32)


def used_keys(keys: np.ndarray, size: int) -> np.ndarray:
    """Which of the numbers below `size` are among the keys."""
    is_used = np.zeros(size, bool)
    blocks.run(lambda span: _mark(unsigned(keys[span]), is_used), blocks.every(len(keys), _BLOCK), -1)
    return is_used


def looked_up(table: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """`table[keys]` on every thread, and without NumPy's 64-bit copy of all the keys. They must lie within it."""
    found = np.empty(len(keys), table.dtype)
    blocks.run(lambda span: table.take(keys[span], out=found[span], mode="clip"), blocks.every(len(keys), _BLOCK), -1)
    return found


def renumbered(keys: np.ndarray, is_used: np.ndarray) -> np.ndarray:
    """Each key's place among those that are used."""
    return looked_up(np.cumsum(is_used, dtype=np.int32) - 1, keys)
