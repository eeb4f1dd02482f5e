"""The few largest parts of each listed score."""

import numpy as np

from fastcf.kernels.jit import kernel
from fastcf.kernels.sparse.csr import CSR, Rows


@kernel
def _largest(sources: Rows, parts: np.ndarray, columns: np.ndarray, largest: np.ndarray) -> None:
    last = largest.shape[2] - 1
    for row in range(len(largest)):
        for entry in range(sources.indptr[row], sources.indptr[row + 1]):
            for place in range(parts.shape[1]):
                part, at = parts[entry, place], last
                if not part > largest[row, place, last]:
                    continue
                while at and part > largest[row, place, at - 1]:
                    largest[row, place, at] = largest[row, place, at - 1]
                    columns[row, place, at] = columns[row, place, at - 1]
                    at -= 1
                largest[row, place, at], columns[row, place, at] = part, sources.indices[entry]


def largest_parts(sources: CSR, parts: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """The (columns, parts) of the `most` largest parts above 0, as rows x n x most, padded with -1 and 0.

    `parts` has n for each entry of `sources`. They are compared as float64, which a shortlist cannot do.
    """
    shape = sources.shape[0], parts.shape[1], most
    columns, largest = np.full(shape, -1), np.zeros(shape)
    _largest(sources.arrays, np.ascontiguousarray(parts, np.float64), columns, largest)
    return columns, largest
