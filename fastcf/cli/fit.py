"""`fastcf fit`: learn a model and save it."""

from typing import Annotated

from typer import Option

from fastcf.cli.messages import note
from fastcf.cli.model_options import ModelName, ModelOptions, fit_model
from fastcf.cli.options import Data, ReadingOptions, RunOptions
lazy from fastcf.io.writing import check_destination


def fit(
    modelling: ModelOptions,
    reading: ReadingOptions,
    running: RunOptions,
    output: Annotated[str, Option("-o", "--output", metavar="MODEL", help="The file to write, such as m.npz.")],
    data: Data = None,
    name: ModelName = None,
) -> None:
    """Learn a model and save it, for the other commands to use.

    Example:
      fastcf fit data/shop/orders.csv --items data/shop/products.csv -o shop.npz
    """
    check_destination(output, [data, *reading.files, *modelling.sources().values()])
    model = fit_model(data, name, reading, modelling, running)
    model.save(output)
    note(f"Saved {model} to {output}.")
