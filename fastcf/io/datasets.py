"""Downloading the MovieLens data sets by name, such as "ml-1m". Each is cached, and checked against a known hash."""

import logging
import os
import zipfile
from pathlib import Path
from typing import Any, NamedTuple

import platformdirs
lazy import pooch
lazy import requests

from fastcf.errors import InputError
from fastcf.runtime import progress

BASE_URL = "https://files.grouplens.org/datasets/movielens/"
_RETRIES = 2
_TIMEOUT_SECONDS = 20
_CHUNK_BYTES = 1 << 18


class DataSet(NamedTuple):
    """The hash of a data set's zip file, and the names of the folder and files inside it."""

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


def is_data_set_name(source: Any) -> bool:
    """Return whether `source` names a known data set. A local file or folder of the same name takes priority."""
    return isinstance(source, str) and source in DATA_SETS and not os.path.exists(source)


def fetch(name: str) -> tuple[zipfile.Path, zipfile.Path, str]:
    """Return a data set's (ratings file, titles file, encoding of the titles). Download it unless it is cached."""
    entry, url = DATA_SETS[name], f"{BASE_URL}{name}.zip"
    folder = Path(os.environ.get("FASTCF_DOWNLOADS") or platformdirs.user_cache_path("fastcf") / "downloads")
    target = folder / f"{name}.zip"
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.HTTPDownloader(
        progressbar=_DownloadProgress(f"Downloading {name}"), chunk_size=_CHUNK_BYTES, timeout=_TIMEOUT_SECONDS
    )
    store = pooch.Pooch(folder, BASE_URL, {target.name: entry.hash}, retry_if_failed=_RETRIES)
    try:
        archive = store.fetch(target.name, downloader=downloader)
    except (OSError, ValueError) as error:  # Pooch raises ValueError at a wrong hash
        cause = _failure_reason(error)
        stale = ", in place of the file there, which has the wrong hash" if target.exists() else ""
        raise InputError(f"the download failed ({cause}); fetch {url} by hand and save it as {target}{stale}") from None
    inside = zipfile.Path(archive) / entry.folder
    return inside / entry.ratings, inside / entry.titles, entry.titles_encoding


def _failure_reason(error: Exception) -> str:
    """Return a few words that say why a download failed."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code} {error.response.reason}".strip()
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "it was cut short"
    if isinstance(error, OSError):
        return error.strerror or type(error).__name__
    return "what arrived has the wrong hash"


class _DownloadProgress:
    """An adapter that looks like a tqdm bar to Pooch, and forwards the progress to `runtime.progress`."""

    def __init__(self, label: str):
        self.label, self.done, self._total = label, 0, 0

    @property
    def total(self) -> int:
        """Return the size of the download in bytes, or 0 if it is unknown."""
        return self._total

    @total.setter
    def total(self, size: int) -> None:
        """Restart the count. Pooch sets the total at the start of each attempt."""
        self.done, self._total = 0, size

    def update(self, size: int) -> None:
        self.done += size
        if self.total:
            progress.report(self.label, min(self.done, self.total), self.total)

    def reset(self) -> None:
        self.done = 0

    def close(self) -> None:
        self.total = 0
