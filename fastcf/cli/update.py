"""`fastcf update`: add new ratings to a saved model."""

from typing import Annotated

from typer import Argument, Option

from fastcf.cli.loading import load
from fastcf.cli.messages import note
from fastcf.cli.modelling import saved_model
from fastcf.cli.options import Reading, Running
from fastcf.data.summary import counted
from fastcf.errors import InputError

_OF_THE_FIT = ("duplicates", "min_rating", "dislike_below", "unrated", "min_user_ratings", "min_item_ratings")


def update(
    reading: Reading,
    running: Running,
    path: Annotated[str, Argument(metavar="MODEL", show_default=False, help="A model that fit saved.")],
    data: Annotated[
        str, Argument(metavar="DATA", show_default=False, help="The new ratings, or - for standard input.")
    ],
    output: Annotated[str | None, Option("-o", "--output", metavar="OUT", help="Write here, and leave MODEL.")] = None,
) -> None:
    """Add ratings, users and items to a saved model. The file is replaced whole or not at all."""
    from fastcf.io.atomic import check_destination

    for name in _OF_THE_FIT:
        if getattr(reading, name) != getattr(Reading, name):
            raise InputError(f"`{name}` is for `fastcf fit`; new rows follow the rules that the model was fitted with")
    check_destination(output or path, [data, reading.labels])
    model = saved_model(path, running)
    if model is None:
        raise InputError(f"{path} is not a saved model; give the model first, and then the new ratings")
    before = model.fitted.ratings
    after = model.update(load(data, reading)).fitted.ratings
    model.save(output or path)
    gains = len(after) - len(before), len(after.users) - len(before.users), len(after.items) - len(before.items)
    note("Ratings: {:+,}; users: {:+,}; items: {:+,}.".format(*gains) + f" Saved to {output or path}.")
    for old, new in ((before.users, after.users), (before.items, after.items)):
        if old.labels is not None and new.labels is not None and new.labels.null_count > old.labels.null_count:
            unnamed = counted(new.labels.null_count - old.labels.null_count, old.noun)
            note(f"No label for {unnamed} of the new ones; give --labels to update too.")
