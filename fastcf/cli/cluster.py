"""The --scheduler option, which runs a command on Dask workers that can read and write folders of parts."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fastcf.cli.messages import note
from fastcf.cli.model_options import ModelOptions, build_models, single_model
from fastcf.cli.options import ReadingOptions, RunOptions, load_ratings
from fastcf.cli.output import check_output
from fastcf.data.summary import counted
from fastcf.errors import InputError
lazy from fastcf.distributed.reading import Parts
lazy from fastcf.distributed.recommend import fitter_of
lazy from fastcf.distributed.session import connect
lazy from fastcf.io.writing import check_folder
lazy from fastcf.models.base import Recommender

Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Run on this Dask scheduler, or on local worker processes. -o may then be a folder, for Parquet parts.",
        rich_help_panel="Running",
    ),
]


def output_folder(scheduler: str | None, output: str | None, *inputs: str | None) -> str | None:
    """Check -o. Return it if it is a folder for the workers to write, or None if this process writes the output."""
    if scheduler and output is not None and output != "-":
        names_a_folder = output.endswith(os.sep) or not Path(output).suffix
        if names_a_folder:
            check_folder(output, inputs)
            return output
    check_output(output, *inputs)
    return None


@contextmanager
def dask_client(scheduler: str | None, n_jobs: int) -> Iterator[Any]:
    """Connect to `scheduler` and yield the Dask client. Without a scheduler, yield None."""
    if scheduler is None:
        yield None
    else:
        # After Ctrl-C, the helper process that cleans up for Dask would complain at the next prompt.
        os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
        # Dask logs a lost connection at length, and the error that follows says it in a line.
        logging.disable(logging.ERROR)
        try:
            with connect(scheduler, n_jobs) as client:
                yield client
        finally:
            logging.disable(logging.NOTSET)


def workers_read_data(cluster: object, data: str | None) -> bool:
    """Return whether a cluster is in use and DATA is a folder, whose files the workers then read themselves."""
    return cluster is not None and data is not None and os.path.isdir(data)


def model_for_workers(name: str | None, modelling: ModelOptions, running: RunOptions) -> Recommender:
    """Return the unfitted model that the options ask for. Refuse a model that cannot be fitted on workers."""
    if name is None and modelling.default_model() == "ease":
        raise InputError(
            "the default model, ease, and its trend need all the ratings in one process; give --model als or "
            "--model item-knn, or leave out --scheduler"
        )
    names = [name or modelling.default_model()]
    model = single_model(build_models(names, modelling, running, trend=bool(modelling.trend)))
    fitter_of(model)  # raises if the model has no distributed fit
    return model


@contextmanager
def open_ratings(client: Any, data: str | None, reading: ReadingOptions) -> Iterator[Any]:
    """Load the ratings in DATA and yield them. With a cluster and a folder, yield `Parts` for the workers to read."""
    if data is None or not workers_read_data(client, data):
        yield load_ratings(data, reading)
    else:
        parts = Parts(data, **reading.given())
        yield parts
        note(parts.summary)


def note_parts_written(rows: int, folder: str) -> None:
    note(f"The workers wrote {counted(rows, 'row')} to {folder}.")
