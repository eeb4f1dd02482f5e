"""`fastcf predict`: the ratings of given pairs."""

from typing import Annotated

from typer import Option

from fastcf.cli.messages import note
from fastcf.cli.model_options import Modelling, ModelName, fit_model, saved_model
from fastcf.cli.options import DataOrModel, Output, Reading, Running
from fastcf.cli.output import check_output, show_rows
from fastcf.cli.rule_options import require_files
from fastcf.data.summary import counted
from fastcf.errors import InputError


def predict(
    modelling: Modelling,
    reading: Reading,
    running: Running,
    pairs: Annotated[str, Option(metavar="FILE", help="The users and items, in any form that ratings take.")],
    data: DataOrModel = None,
    name: ModelName = None,
    output: Output = None,
) -> None:
    """Predict a rating for each pair in a file, in its order. The default model is explicit als."""
    import pyarrow as pa

    from fastcf.data.arrays import to_arrow
    from fastcf.data.ids import label_columns
    from fastcf.io.side_tables import read_pair_table

    check_output(output, data, pairs, reading.labels, *modelling.sources().values())
    columns = reading.of_pairs()
    require_files(pairs)
    model = saved_model(data, running, name, modelling, reading.without(columns)) or fit_model(
        data, name, reading, modelling, running, "explicit"
    )
    asked = read_pair_table(pairs, model.fitted.ratings.schema, **columns)
    if not len(asked.user_of):
        raise InputError(f"{pairs}: there are no pairs to predict")
    if asked.summary:
        note(asked.summary)
    users, items = asked.users.values.take(to_arrow(asked.user_of)), asked.items.values.take(to_arrow(asked.item_of))
    rows, cols = model.users.match(users), model.items.match(items)
    table = {
        "user": users,
        "item": items,
        "score": to_arrow(model.fitted.predict(rows, cols, running.jobs).astype("float32")),
    }
    table |= label_columns(model.users, "user", to_arrow(rows, rows >= 0))
    table |= label_columns(model.items, "item", to_arrow(cols, cols >= 0))
    show_rows(pa.Table.from_arrays(list(table.values()), list(table)).to_batches(1 << 18), len(rows), output)
    if unknown := int(((rows < 0) | (cols < 0)).sum()):
        note(f"For {counted(unknown, 'pair')} the user or item is unknown, so the score rests on means and biases.")
