"""The commands, and the one place where an exception becomes a line of text and an exit status."""

import errno
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer

from fastcf import __version__
from fastcf.cli.bench import bench
from fastcf.cli.compile import compile_kernels
from fastcf.cli.evaluate import evaluate
from fastcf.cli.fit import fit
from fastcf.cli.messages import complain, until_reader_leaves
from fastcf.cli.options import Help, command
from fastcf.cli.predict import predict
from fastcf.cli.recommend import recommend
from fastcf.cli.sim import sim
from fastcf.cli.tune import tune
from fastcf.cli.update import update
from fastcf.errors import InputError

COMMANDS: dict[str, Callable[..., None]] = {
    "sim": sim,
    "recommend": recommend,
    "predict": predict,
    "fit": fit,
    "update": update,
    "eval": evaluate,
    "tune": tune,
    "bench": bench,
    "compile": compile_kernels,
}

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
for name, function in COMMANDS.items():
    app.command(name)(command(function))

# Typer exports no name for Click's base error, and its releases differ in where Click lives.
_UsageError: Any = next(kind for kind in typer.BadParameter.__mro__ if kind.__name__ == "ClickException")
# Neither Python nor Arrow has an exception type for this.
_NO_THREAD = ("can't start new thread", "Failed to launch worker thread")


def _version(asked: bool) -> None:
    if asked:
        print(f"fastcf {__version__}")
        raise typer.Exit


@app.callback()
def _fastcf(
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    show_help: Help = False,
) -> None:
    """Exact, fast similarity and collaborative filtering. Try: fastcf sim --between items"""


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        status = typer.main.get_command(app).main(list(arguments) or ["--help"], "fastcf", standalone_mode=False)
        with until_reader_leaves():
            sys.stdout.flush()  # a short output fails only now
        return status or 0
    except KeyboardInterrupt:
        return 130
    except _UsageError as error:
        complain(f"{error.format_message()} (see --help)")
    except InputError as error:
        complain(str(error))
    except MemoryError:
        complain("ran out of memory; use less data, a smaller -k or fewer --jobs")
    except OSError as error:
        complain(_described(error))
    except Exception as error:
        if not any(words in str(error) for words in _NO_THREAD):
            raise
        complain("cannot start a thread; allow more memory or processes, or use fewer --jobs")
    return 2


def _described(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    if error.errno == errno.EBADF:
        return "standard output is closed; name a file with -o"
    return error.strerror or str(error)
