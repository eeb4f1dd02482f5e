"""Measures free memory, so that work that cannot fit is refused before anything is allocated.

psutil sees only the host, so a container's limit is read from the Linux cgroup files. Dask's `distributed` knows that
limit but not how much of it is used, and takes longer to import than a short run takes.
"""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from fastcf.errors import TooLargeError

_ALWAYS_FITS = 32 << 20  # bytes; for less, asking the system would take longer than the work
_MOUNT = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


class _CgroupVersion(NamedTuple):
    """Where one version of Linux cgroups keeps a group's memory limit and memory use."""

    controller: str
    cap_file: str
    used_key: str  # a key of memory.stat; it leaves out the page cache, which the system frees on demand


_VERSIONS = (
    _CgroupVersion(controller="memory", cap_file="memory.limit_in_bytes", used_key="total_rss"),  # cgroup v1
    _CgroupVersion(controller="", cap_file="memory.max", used_key="anon"),  # cgroup v2
)


def available() -> int:
    """Return how many more bytes this process can allocate, given free memory, any ulimit and any container limit."""
    process = psutil.Process()
    used = process.memory_info()
    room = [psutil.virtual_memory().available, *memory_left(used.rss)]
    if hasattr(psutil, "RLIMIT_AS") and (cap := process.rlimit(psutil.RLIMIT_AS)[0]) >= 0:
        room.append(cap - used.vms)
    return max(min(room), 0)


def require(size: float, what: str, fix: str) -> None:
    """Raise a TooLargeError unless `size` more bytes fit in memory. The message names the work and suggests a fix."""
    if size > _ALWAYS_FITS and size > (room := available()):
        raise TooLargeError(f"{what} needs {size / 1e9:,.2f} GB of memory and {room / 1e9:,.2f} GB is free; {fix}")


def memory_left(resident: int) -> Iterator[int]:
    """Yield the bytes left under each cgroup memory limit that applies to this process.

    If a group does not report its memory use, `resident` (this process's resident bytes) is used instead.
    """
    for version in _VERSIONS:
        for group in _cgroup_folders(version.controller):
            with suppress(OSError, ValueError):  # no such group, or a cap that reads "max"
                cap = int((group / version.cap_file).read_text())
                yield cap - int(_read_fields(group / "memory.stat", " ").get(version.used_key, resident))


def _cgroup_folders(controller: str) -> list[Path]:
    """Return the folders of this process's cgroup and its ancestors. In a container, the last is the container's."""
    own = Path(_read_fields(_MEMBERSHIP, ":").get(controller, "").lstrip("/"))
    return [_MOUNT / controller / group for group in (own, *own.parents)]


def _read_fields(path: Path, separator: str) -> dict[str, str]:
    """Read the last two fields of each line of a file as a key and a value. Return {} if it is unreadable."""
    try:
        rows = [line.split(separator, 2) for line in path.read_text().splitlines()]
    except OSError:
        return {}
    return {row[-2]: row[-1] for row in rows if len(row) > 1}
