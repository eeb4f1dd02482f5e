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
    ratings = _demo(reading) if data is None else read(data, **asdict(reading))
    note(ratings.summary)
    return ratings


def _demo(reading: Reading) -> Ratings:
    from fastcf.data.assembly import at_least
    from fastcf.data.generator import demo

    for name, value in asdict(reading).items():
        if name != "min_rating" and value != getattr(Reading, name):
            raise InputError(f"--{name.replace('_', '-')} applies to a file, and no DATA was given")
    return demo() if reading.min_rating is None else at_least(demo(), reading.min_rating)
