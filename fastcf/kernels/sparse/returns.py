"""Setting returns against the purchases that came before them."""

import numpy as np

from fastcf.kernels.jit import frozen, kernel

_ROUNDING = 1e-12  # weights such as 0.1 + 0.2 - 0.3 must come to nothing


def not_cancelled(quantities: np.ndarray, is_first: np.ndarray) -> np.ndarray:
    """Mark the events that follow the last moment at which their customer held none of the item.

    Each pair's events lie together, oldest first, and `is_first` marks where each pair starts.
    """
    marks = np.empty(len(quantities), bool)
    _mark(frozen(quantities, np.float64), frozen(is_first, np.bool_), marks)
    return marks


@kernel
def _mark(quantities: np.ndarray, is_first: np.ndarray, marks: np.ndarray) -> None:
    held = traded = 0.0
    since = 0
    for event, quantity in enumerate(quantities):
        if is_first[event]:
            held, traded, since = 0.0, 0.0, event
        held += quantity
        traded += abs(quantity)
        marks[event] = True
        if held <= _ROUNDING * traded:
            for cancelled in range(since, event + 1):
                marks[cancelled] = False
            held, traded, since = 0.0, 0.0, event + 1
