"""Loading a command's DATA."""

from __future__ import annotations

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from fastcf.cli.messages import note
from fastcf.cli.options import Reading
from fastcf.errors import InputError

if TYPE_CHECKING:
    from fastcf.ratings import Ratings

_FOR_THE_DEMO = ("min_rating", "min_user_ratings", "min_item_ratings", "dislike_below", "unrated")


def load(data: str | None, reading: Reading) -> Ratings:
    """The ratings in DATA, or the demo if there is none, with their summary on standard error."""
    from fastcf.io.archive import is_model
    from fastcf.ratings import read

    if data is not None and is_model(data):
        raise InputError(f"{data}: this needs a ratings file, and that is a saved model")
    ratings = _demo(reading) if data is None else read(data, **reading.given())
    note(ratings.summary)
    return ratings


def load_like(data: str, reading: Reading, other: Ratings) -> Ratings:
    """As `load`, for a file that goes with `other`, and is read in the same way."""
    from fastcf.ratings import read_like

    ratings = read_like(data, other.schema, **reading.given())
    note(ratings.summary)
    return ratings


def _demo(reading: Reading) -> Ratings:
    from fastcf.generator import demo
    from fastcf.io.options import ReadOptions
    from fastcf.ratings import Ratings

    for name, value in asdict(reading).items():
        if name not in _FOR_THE_DEMO and value != getattr(Reading, name):
            raise InputError(f"--{name.replace('_', '-')} applies to a file, and no DATA was given")
    ratings, options = demo(), ReadOptions(**reading.given())
    log = replace(ratings.events(), min_rating=options.min_rating)
    return Ratings.from_whole_log(log, ratings.summary, ratings.schema, options)
