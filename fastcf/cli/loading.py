"""Loading a command's DATA."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING

from fastcf.cli.messages import note
from fastcf.cli.options import Reading
from fastcf.errors import InputError

if TYPE_CHECKING:
    from fastcf.data.ratings import Ratings


def load(data: str | None, reading: Reading) -> Ratings:
    """The ratings in DATA, or the demo if there is none, with their summary on standard error."""
    from fastcf.data.reader import read

    if data is not None and data.lower().endswith(".npz"):
        raise InputError(f"{data}: this needs a ratings file, and an .npz is a saved model or a matrix")
    ratings = _demo(reading) if data is None else read(data, **reading.arguments())
    note(ratings.summary)
    return ratings


def _demo(reading: Reading) -> Ratings:
    from fastcf.data.assembly import check_options, from_log
    from fastcf.data.generator import demo

    for name, value in asdict(reading).items():
        if name not in ("min_rating", "dislike_below") and value != getattr(Reading, name):
            raise InputError(f"--{name.replace('_', '-')} applies to a file, and no DATA was given")
    ratings, dislike_below = demo(), reading.arguments()["dislike_below"]
    check_options(reading.duplicates, reading.min_rating, dislike_below)
    return from_log(ratings.events(), ratings.summary, reading.min_rating, dislike_below)
