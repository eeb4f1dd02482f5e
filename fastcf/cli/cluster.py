"""The --scheduler option, and what it changes about input and output."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fastcf.cli.messages import note
from fastcf.cli.model_options import Modelling, chosen, only_model
from fastcf.cli.options import Reading, Running, load
from fastcf.cli.output import check_output
from fastcf.data.summary import counted
from fastcf.errors import InputError

if TYPE_CHECKING:
    from fastcf.models.base import Recommender

Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="Run on this Dask scheduler, or on local worker processes. -o may then be a folder, for Parquet parts.",
        rich_help_panel="Running",
    ),
]


def output_folder(scheduler: str | None, output: str | None, *inputs: str | None) -> str | None:
    """Check -o, and return it if it names a folder for the workers to write."""
    from fastcf.io.safe_writing import check_folder

    if scheduler and output not in (None, "-") and (str(output).endswith(os.sep) or not Path(str(output)).suffix):
        check_folder(str(output), inputs)
        return output
    check_output(output, *inputs)
    return None


@contextmanager
def client_of(scheduler: str | None, n_jobs: int) -> Iterator[Any]:
    """A Dask client, or None to work in this process."""
    if scheduler is None:
        yield None
    else:
        from fastcf.distributed.session import connect

        # After Ctrl-C, the helper process that cleans up for Dask would complain at the next prompt.
        os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
        # Dask logs a lost connection at length, and the error that follows says it in a line.
        logging.disable(logging.ERROR)
        try:
            with connect(scheduler, n_jobs) as client:
                yield client
        finally:
            logging.disable(logging.NOTSET)


def is_for_workers(cluster: object, data: str | None) -> bool:
    """Whether there is a cluster, and DATA is a folder of parts that its workers can read for themselves."""
    return cluster is not None and data is not None and os.path.isdir(data)


def model_for_workers(name: str | None, modelling: Modelling, running: Running) -> Recommender:
    """The model that the options ask for, unfitted, if workers can fit it."""
    from fastcf.distributed.recommend import fitter_of

    if name is None and modelling.default_model() == "ease":
        raise InputError(
            "the default model, ease, and its trend need all the ratings in one process; give --model als or "
            "--model item-knn, or leave out --scheduler"
        )
    names = [name or modelling.default_model()]
    model = only_model(chosen(names, modelling, running, trend=bool(modelling.trend)))
    fitter_of(model)
    return model


@contextmanager
def ratings_for(client: Any, data: str | None, reading: Reading) -> Iterator[Any]:
    """DATA: loaded here, unless it is a folder of parts that workers can read for themselves."""
    if data is None or not is_for_workers(client, data):
        yield load(data, reading)
    else:
        from fastcf.distributed.reading import Parts

        parts = Parts(data, **reading.given())
        yield parts
        note(parts.summary)


def note_parts(rows: int, folder: str) -> None:
    note(f"The workers wrote {counted(rows, 'row')} to {folder}.")
