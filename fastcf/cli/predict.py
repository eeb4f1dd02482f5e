"""`fastcf predict`: predict the ratings of given (user, item) pairs."""

from typing import Annotated

from typer import Option
lazy import pyarrow as pa

from fastcf.cli.messages import note
from fastcf.cli.model_options import ModelName, ModelOptions, fit_model, load_if_saved_model
from fastcf.cli.options import DataOrModel, Output, ReadingOptions, RunOptions
from fastcf.cli.output import check_output, show_rows
from fastcf.cli.rule_options import require_files
from fastcf.data.summary import counted
from fastcf.errors import InputError
lazy from fastcf.data.arrays import to_arrow
lazy from fastcf.data.ids import label_columns
lazy from fastcf.io.side_tables import read_pair_table

_ROWS_PER_BATCH = 1 << 18


def predict(
    modelling: ModelOptions,
    reading: ReadingOptions,
    running: RunOptions,
    pairs: Annotated[str, Option(metavar="FILE", help="The users and items, in any form that ratings take.")],
    data: DataOrModel = None,
    name: ModelName = None,
    output: Output = None,
) -> None:
    """Predict the rating of each user and item in a file, such as how many stars.

    Example:
      fastcf predict data/sample.csv --pairs data/sample.csv -o predicted.csv
    """
    check_output(output, data, pairs, *reading.files, *modelling.sources().values())
    columns = reading.for_pair_files()
    require_files(pairs)
    model = load_if_saved_model(data, running, modelling, reading.without(columns), name=name)
    model = model or fit_model(data, name, reading, modelling, running, feedback="explicit")
    asked = read_pair_table(pairs, model.fitted.ratings.schema, **columns)
    if not len(asked.user_of):
        raise InputError(f"{pairs}: there are no pairs to predict")
    if asked.summary:
        note(asked.summary)
    users = asked.users.values.take(to_arrow(asked.user_of))
    items = asked.items.values.take(to_arrow(asked.item_of))
    rows, cols = model.users.match(users), model.items.match(items)  # -1 for an unknown id
    table = {
        "user": users,
        "item": items,
        "score": to_arrow(model.fitted.predict(rows, cols, running.jobs).astype("float32")),
    }
    table |= label_columns(model.users, "user", to_arrow(rows, rows >= 0))
    table |= label_columns(model.items, "item", to_arrow(cols, cols >= 0))
    show_rows(pa.Table.from_arrays(list(table.values()), list(table)).to_batches(_ROWS_PER_BATCH), len(rows), output)
    if (is_unknown := (rows < 0) | (cols < 0)).any():
        first = int(is_unknown.argmax())
        example = f"user {users[first].as_py()!r}" if rows[first] < 0 else f"item {items[first].as_py()!r}"
        note(
            f"For {counted(int(is_unknown.sum()), 'pair')} the user or item is unknown, such as {example[:60]}, "
            "so the prediction is only an average."
        )
