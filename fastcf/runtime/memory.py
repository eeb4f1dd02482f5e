"""Refusing work that cannot fit, before anything is allocated."""

import psutil

from fastcf.errors import TooLargeError
from fastcf.runtime import cgroups

_ALWAYS_FITS = 32 << 20  # asking the system costs more than a small job


def available() -> int:
    """The bytes this process can still take: free memory, less under a ulimit or a container's cap."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *cgroups.memory_left(used.rss)]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        room.append(cap - used.vms)
    return max(min(room), 0)


def require(size: float, what: str, mend: str) -> None:
    """Raise unless `size` more bytes fit in memory."""
    if size > _ALWAYS_FITS and size > (room := available()):
        raise TooLargeError(f"{what} needs {size / 1e9:,.2f} GB of memory and {room / 1e9:,.2f} GB is free; {mend}")
