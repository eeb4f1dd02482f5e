"""The table of commands, and the one place where an exception becomes an error message and an exit status."""

import errno
import inspect
import os
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import fields, is_dataclass
from functools import wraps
from typing import Annotated, Any

import typer
lazy import pyarrow as pa

from fastcf import __version__
from fastcf.cli.bench import bench
from fastcf.cli.compile import compile_kernels
from fastcf.cli.evaluate import evaluate
from fastcf.cli.fit import fit
from fastcf.cli.match import match
from fastcf.cli.messages import print_error, reporting
from fastcf.cli.predict import predict
from fastcf.cli.recommend import recommend
from fastcf.cli.sim import sim
from fastcf.cli.tune import tune
from fastcf.cli.update import update
from fastcf.errors import InputError
lazy from fastcf.kernels.similarity.engine import for_one_job
lazy from fastcf.runtime.blocks import default_threads, thread_count

COMMANDS: dict[str, Callable[..., None]] = {
    "sim": sim,
    "recommend": recommend,
    "match": match,
    "predict": predict,
    "fit": fit,
    "update": update,
    "eval": evaluate,
    "tune": tune,
    "bench": bench,
    "compile": compile_kernels,
}

SIGNAL_STATUS_BASE = 128  # by shell convention, a process that a signal ends exits with this plus the signal's number
_ERROR_STATUS = 2
_PANELS = (None, "Rules", "Model", "Items", "Reading", "Running")  # of the help. The first has the common options.
# Typer exports no name for Click's base error, and its releases differ in where Click lives.
_UsageError: Any = next(kind for kind in typer.BadParameter.__mro__ if kind.__name__ == "ClickException")
# Neither Python nor Arrow has an exception type for failing to start a thread, so it is recognised by its text.
_THREAD_FAILURES = ("can't start new thread", "Failed to launch worker thread")


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit status."""
    try:
        arguments = list(arguments) or ["--help"]
        status = typer.main.get_command(_build_app(arguments[0])).main(arguments, "fastcf", standalone_mode=False)
        with _ignoring_broken_pipe():
            sys.stdout.flush()  # a short output is still in the buffer, so a write error appears only here
        return status or 0
    except KeyboardInterrupt:
        return SIGNAL_STATUS_BASE + signal.SIGINT
    except _UsageError as error:
        print_error(f"{error.format_message()} (see --help)")
    except InputError as error:
        print_error(str(error))
    except MemoryError:
        print_error("ran out of memory; use less data, a smaller -k or fewer --jobs")
    except OSError as error:
        print_error(_describe_os_error(error))
    except Exception as error:
        if not any(words in str(error) for words in _THREAD_FAILURES):
            raise
        print_error("cannot start a thread; allow more memory or processes, or use fewer --jobs")
    return _ERROR_STATUS


def _build_app(first_argument: str) -> typer.Typer:
    """Build the command line. Typer is slow to set up a command, so if one is named, the others are left out."""
    app = typer.Typer(add_completion=False, context_settings={"help_option_names": []})
    app.callback()(_fastcf)
    for name in [first_argument] if first_argument in COMMANDS else COMMANDS:
        app.command(name)(_as_command(COMMANDS[name]))
    return app


def _show_version(asked: bool) -> None:
    if asked:
        print(f"fastcf {__version__}")
        raise typer.Exit


def _show_help(context: typer.Context, asked: bool) -> None:
    """Print Typer's help without the <bool> and <str> beside flags and arguments. Typer has no setting for that."""
    if not asked:
        return
    for parameter in context.command.params:
        if parameter.param_type_name == "argument" or getattr(parameter, "is_flag", False):
            vars(parameter)["display_type_rich"] = lambda ctx: None
    print(context.get_help())
    raise typer.Exit


def _show_short_help(context: typer.Context, asked: bool) -> None:
    for parameter in context.command.params if asked else ():
        vars(parameter)["hidden"] = vars(parameter).get("rich_help_panel") in _PANELS[1:]
    _show_help(context, asked)


def _panel_order(parameter: inspect.Parameter) -> int:
    """Return where an option's panel comes in the help. Typer shows panels in the order that it first meets them."""
    panel = parameter.annotation.__metadata__[0].rich_help_panel
    return _PANELS.index(panel)


_Help = Annotated[bool, typer.Option("--help", callback=_show_help, is_eager=True, help="Show every option.")]
_ShortHelp = Annotated[
    bool, typer.Option("-h", callback=_show_short_help, is_eager=True, help="Show only the common options.")
]


def _fastcf(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
    show_help: _Help = False,
    show_short_help: _ShortHelp = False,
) -> None:
    """Recommendations and similar items, from a file of orders, clicks or ratings.

    Examples:
      fastcf recommend --user 23 --explain  (with no file, it uses a built-in demo)
      fastcf recommend orders.csv -o lists.csv
    """


def _as_command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function` for Typer, so that each field of a dataclass parameter becomes an option.

    The wrapper collects those options into their dataclasses again. It also applies --jobs and --quiet.
    """
    declared = inspect.signature(function, eval_str=True).parameters.values()
    groups: dict[str, Any] = {
        parameter.name: parameter.annotation for parameter in declared if is_dataclass(parameter.annotation)
    }
    parameters = [parameter for parameter in declared if parameter.name not in groups]
    for group in groups.values():
        parameters += inspect.signature(group, eval_str=True).parameters.values()
    for name, kind in (("show_help", _Help), ("show_short_help", _ShortHelp)):
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=kind))
    parameters.sort(key=_panel_order)

    @wraps(function)
    def wrapper(show_help: bool, show_short_help: bool, **given: Any) -> None:
        jobs = given.get("jobs", -1)
        pa.set_cpu_count(thread_count(jobs))
        pa.enable_signal_handlers(False)  # they need a thread, and abort the process if it cannot start
        quiet = given.get("quiet", False)
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        strategies = nullcontext() if function in (bench, compile_kernels, tune) else for_one_job()
        with _ignoring_broken_pipe(), reporting(quiet), default_threads(jobs), strategies:
            function(**given)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters])
    vars(wrapper)["__signature__"] = signature
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


@contextmanager
def _ignoring_broken_pipe() -> Iterator[None]:
    """End the block without an error if the program that reads our output closes the pipe early, as `head` does."""
    try:
        yield
    except OSError as error:
        # Windows reports a closed pipe as an invalid argument.
        is_windows_pipe = os.name == "nt" and error.errno == errno.EINVAL and error.filename is None
        if not (isinstance(error, BrokenPipeError) or is_windows_pipe):
            raise


def _describe_os_error(error: OSError) -> str:
    if error.filename:
        return f"{error.filename}: {error.strerror}"
    if error.errno == errno.EBADF:
        return "standard output is closed; name a file with -o"
    return error.strerror or str(error)
