"""The MovieLens data sets, by name: downloaded once, and checked against a known hash."""

import logging
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs

from fastcf.errors import InputError
from fastcf.runtime import progress

BASE_URL = "https://files.grouplens.org/datasets/movielens/"
_RETRIES = 2


class DataSet(NamedTuple):
    """A zip's hash, and the files within it."""

    hash: str
    folder: str
    ratings: str = "ratings.csv"
    titles: str = "movies.csv"
    titles_encoding: str = "utf-8"


DATA_SETS = {
    "ml-100k": DataSet(
        "50d2a982c66986937beb9ffb3aa76efe955bf3d5c6b761f4e3a7cd717c6a3229", "ml-100k", "u.data", "u.item", "latin-1"
    ),
    "ml-1m": DataSet(
        "a6898adb50b9ca05aa231689da44c217cb524e7ebd39d264c56e2832f2c54e20",
        "ml-1m",
        "ratings.dat",
        "movies.dat",
        "latin-1",
    ),
    "ml-10m": DataSet("md5:ce571fd55effeba0271552578f2648bd", "ml-10M100K", "ratings.dat", "movies.dat"),
    "ml-20m": DataSet("96f243c338a8665f6bcc89c53edf6ee39162a846940de6b7c8c48aeada765ff3", "ml-20m"),
    "ml-25m": DataSet("8b21cfb7eb1706b4ec0aac894368d90acf26ebdfb6aced3ebd4ad5bd1eb9c6aa", "ml-25m"),
    "ml-latest-small": DataSet("696d65a3dfceac7c45750ad32df2c259311949efec81f0f144fdfb91ebc9e436", "ml-latest-small"),
}


def is_named(source: Any) -> bool:
    """Whether `source` is a data set's name. A file or folder of that name comes first."""
    return isinstance(source, str) and source in DATA_SETS and not os.path.exists(source)


def fetch(name: str) -> tuple[zipfile.Path, zipfile.Path, str]:
    """A data set's (ratings, titles, encoding of the titles), downloading its zip unless it is there."""
    import pooch

    entry, url = DATA_SETS[name], f"{BASE_URL}{name}.zip"
    folder = Path(os.environ.get("FASTCF_DOWNLOADS") or platformdirs.user_cache_path("fastcf") / "downloads")
    target = folder / f"{name}.zip"
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(progressbar=_Progress(f"Downloading {name}"), chunk_size=1 << 18, timeout=20)
    store = pooch.Pooch(folder, BASE_URL, {target.name: entry.hash}, retry_if_failed=_RETRIES)
    try:
        archive = store.fetch(target.name, downloader=downloader)
    except (OSError, ValueError) as error:  # Pooch raises ValueError at a wrong hash
        cause = _cause(error)
        stale = ", in place of the file there, which has the wrong hash" if target.exists() else ""
        raise InputError(f"the download failed ({cause}); fetch {url} by hand and save it as {target}{stale}") from None
    inside = zipfile.Path(archive) / entry.folder
    return inside / entry.ratings, inside / entry.titles, entry.titles_encoding


def _cause(error: Exception) -> str:
    """Why the last try failed, in a few words."""
    import requests

    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code} {error.response.reason}".strip()
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "it was cut short"
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    return "what arrived has the wrong hash"


class _Progress:
    """The part of tqdm's interface that Pooch calls, passed on to whoever watches."""

    def __init__(self, label: str):
        self.label, self.done, self._total = label, 0, 0

    @property
    def total(self) -> int:
        return self._total

    @total.setter
    def total(self, size: int) -> None:
        """Pooch sets this as each try starts."""
        self.done, self._total = 0, size

    def update(self, size: int) -> None:
        self.done += size
        if self.total:
            progress.report(self.label, min(self.done, self.total), self.total)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        self.total = 0
