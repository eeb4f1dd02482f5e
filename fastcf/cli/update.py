"""`fastcf update`: add new ratings to a saved model, or take users and items out of it."""

from typing import Annotated

from typer import Argument, Option

from fastcf.cli.messages import note
from fastcf.cli.model_options import load_if_saved_model
from fastcf.cli.options import ReadingOptions, RunOptions, split_commas
from fastcf.cli.rule_options import require_files
from fastcf.data.summary import counted
from fastcf.errors import InputError
lazy from fastcf.data.ratings import Ratings
lazy from fastcf.io.items import read_more_items
lazy from fastcf.io.update_batch import read_batch
lazy from fastcf.io.writing import check_destination, locked
lazy from fastcf.models.base import Recommender
lazy from fastcf.models.update import held_ids


def update(
    reading: ReadingOptions,
    running: RunOptions,
    path: Annotated[str, Argument(metavar="MODEL", show_default=False, help="A model that fit saved.")],
    data: Annotated[
        str | None, Argument(metavar="DATA", show_default=False, help="The new ratings, or - for standard input.")
    ] = None,
    output: Annotated[str | None, Option("-o", "--output", metavar="OUT", help="Write here, and leave MODEL.")] = None,
    forget_user: Annotated[list[str] | None, Option(metavar="ID", help="Delete this user; repeatable.")] = None,
    forget_item: Annotated[list[str] | None, Option(metavar="ID", help="Delete this item; repeatable.")] = None,
    force: Annotated[bool, Option("--force", help="Add the rows even if the same ones were added before.")] = False,
) -> None:
    """Add ratings or new products to a saved model. It is safe to run twice.

    Examples:
      fastcf update shop.npz data/shop/today.csv
      fastcf update shop.npz --items data/shop/new_products.csv
    """
    if not (data or reading.items or forget_user or forget_item):
        raise InputError("give the new ratings after the model, or --items, --forget-user or --forget-item")
    if reading.text or reading.categories:
        raise InputError("--text and --categories are for fitting; new items' columns are used as the model's are")
    require_files(path)
    with locked(output or path):
        check_destination(output or path, [data, *reading.files])
        if (model := load_if_saved_model(path, running)) is None:
            raise InputError(f"{path} is not a saved model; give the model first, and then the new ratings")
        before = model.fitted
        if data or reading.items:
            _add(model, data, reading, force)
        if forget_user or forget_item:
            _forget(model, forget_user or [], forget_item or [])
        if model.fitted is before and output is None:
            return note(f"Left {path} as it was.")
        model.save(output or path)
    return _note_changes(before.ratings, model.fitted.ratings, output or path)


def _add(model: Recommender, data: str | None, reading: ReadingOptions, force: bool) -> None:
    """Add the ratings in DATA and the rows of --items. Ratings that were added before are skipped, unless forced."""
    known, batch, table = model.fitted.ratings, None, None
    if data:
        batch = read_batch(data, known, **reading.without_items().given())
        note(batch.summary)
        if batch.digest in model.fitted.history.batches and not force:
            note("The model has these rows already, from an earlier update; --force adds them again.")
    # The columns that gave the model its table are read from new rows without being named.
    if reading.items and tuple(split_commas([reading.items])) != known.schema.item_columns:
        table = read_more_items(reading.items, known, reading.items_encoding, reading.vectors)
        note(table.summary)
    model.update(batch, table, force=force)


def _forget(model: Recommender, users: list[str], items: list[str]) -> None:
    """Delete users and items from `model`. An unknown id gets a note and no error, so that a job can be run again."""
    for noun, keys in (("user", users), ("item", items)):
        for key in keys:
            if not len(held_ids(model.fitted.ratings, noun, key, skips_unknown=True)):
                note(f"The model has no {noun} {key!r}, so there is nothing to forget.")
    model.forget(users, items, unknown="fallback")


def _note_changes(before: Ratings, after: Ratings, path: str) -> None:
    """Print how the numbers of ratings, users and items changed, and how many new ids have no label."""
    gains = len(after) - len(before), len(after.users) - len(before.users), len(after.items) - len(before.items)
    note("Ratings: {:+,}; users: {:+,}; items: {:+,}.".format(*gains) + f" Saved to {path}.")
    for old, new in ((before.users, after.users), (before.items, after.items)):
        if old.labels is not None and new.labels is not None and new.labels.null_count > old.labels.null_count:
            unnamed = counted(new.labels.null_count - old.labels.null_count, old.noun)
            note(f"No label for {unnamed} of the new ones; give --labels to update too.")
