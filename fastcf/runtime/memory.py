"""Refusing work that cannot fit, before anything is allocated."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from fastcf.errors import TooLargeError

_ALWAYS_FITS = 32 << 20  # asking the system costs more than a small job


def available() -> int:
    """The bytes this process can still take: free memory, less under a ulimit or a container's cap."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *memory_left(used.rss)]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        room.append(cap - used.vms)
    return max(min(room), 0)


def require(size: float, what: str, mend: str) -> None:
    """Raise unless `size` more bytes fit in memory."""
    if size > _ALWAYS_FITS and size > (room := available()):
        raise TooLargeError(f"{what} needs {size / 1e9:,.2f} GB of memory and {room / 1e9:,.2f} GB is free; {mend}")


# The memory left under a container's cap.
#
# psutil sees only the host. Dask's `distributed` knows the cap but not its use, and takes longer to
# import than a short run takes.
_MOUNT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


class _Version(NamedTuple):
    controller: str
    cap_file: str
    used_key: str  # in memory.stat; it leaves out the page cache, which gives way


_VERSIONS = _Version("memory", "memory.limit_in_bytes", "total_rss"), _Version("", "memory.max", "anon")


def memory_left(resident: int) -> Iterator[int]:
    """The bytes left under each cap on this process. `resident` stands in where a group's use is not told."""
    for version in _VERSIONS:
        for group in _groups(version.controller):
            with suppress(OSError, ValueError):  # no such group, or a cap that reads "max"
                cap = int((group / version.cap_file).read_text())
                yield cap - int(_pairs(group / "memory.stat", " ").get(version.used_key, resident))


def _groups(controller: str) -> list[Path]:
    """This process's group and those above it. In a container, the top one is the container's own."""
    own = Path(_pairs(_MEMBERSHIP, ":").get(controller, "").lstrip("/"))
    return [_MOUNT / controller / group for group in (own, *own.parents)]


def _pairs(path: Path, separator: str) -> dict[str, str]:
    """The last two fields of each line, as key and value; none if the file cannot be read."""
    try:
        rows = [line.split(separator, 2) for line in path.read_text().splitlines()]
    except OSError:
        return {}
    return {row[-2]: row[-1] for row in rows if len(row) > 1}
