"""The --scheduler option, and what it changes about input and output."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from fastcf.cli.loading import load
from fastcf.cli.messages import note
from fastcf.cli.options import Reading
from fastcf.cli.output import check_output
from fastcf.data.summary import counted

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
    from fastcf.io.atomic import check_folder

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
        from fastcf.cluster.session import connect

        # After Ctrl-C, the helper process that cleans up for Dask would complain at the next prompt.
        os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
        # Dask logs a lost connection at length, and the error that follows says it in a line.
        logging.disable(logging.ERROR)
        try:
            with connect(scheduler, n_jobs) as client:
                yield client
        finally:
            logging.disable(logging.NOTSET)


@contextmanager
def ratings_for(client: Any, data: str | None, reading: Reading) -> Iterator[Any]:
    """DATA: loaded here, unless it is a folder of parts that workers can read for themselves."""
    if client is None or data is None or not os.path.isdir(data):
        yield load(data, reading)
    else:
        from fastcf.cluster.parts import Parts

        parts = Parts(data, **reading.arguments())
        yield parts
        note(parts.summary)


def note_parts(rows: int, folder: str) -> None:
    note(f"The workers wrote {counted(rows, 'row')} to {folder}.")
