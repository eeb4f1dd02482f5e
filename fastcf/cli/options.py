"""Options that several commands share, each declared once.

A command takes a whole group by annotating a parameter with its dataclass: `def sim(reading: Reading)`.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, is_dataclass, replace
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from fastcf.cli.messages import note, reporting, until_reader_leaves
from fastcf.errors import InputError

if TYPE_CHECKING:
    from fastcf.data.ratings import Ratings

Data = Annotated[
    str | None,
    Argument(
        metavar="DATA",
        show_default=False,
        help="A ratings file, a folder of parts, - for standard input, or a name such as ml-1m. "
        "Left out, it is the built-in demo.",
    ),
]
DataOrModel = Annotated[
    str | None,
    Argument(
        metavar="DATA|MODEL",
        show_default=False,
        help="Ratings, as for sim, or a model that fit saved. Left out, it is the built-in demo.",
    ),
]
Output = Annotated[
    str | None, Option("-o", "--output", metavar="OUT", help="Write to this .csv, .tsv, .csv.gz or .parquet file.")
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="No summary, notes or progress.", rich_help_panel="Running")]
ScoreRepeats = Annotated[bool, Option("--include-seen", help="Let lists hold seen items, and count repeats as hits.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="NAME=V", help="Any other argument, such as alpha=0.3; repeatable.")
]


def _show_help(context: Context, asked: bool) -> None:
    """Typer's help, less the <bool> and <str> beside flags and arguments, which it has no setting for."""
    if not asked:
        return
    for parameter in context.command.params:
        if parameter.param_type_name == "argument" or getattr(parameter, "is_flag", False):
            vars(parameter)["display_type_rich"] = lambda ctx: None
    print(context.get_help())
    raise Exit


Help = Annotated[bool, Option("--help", "-h", callback=_show_help, is_eager=True, help="Show this message and exit.")]


def _reading(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Reading")


@dataclass(frozen=True)
class Reading:
    """The arguments of `fastcf.read`."""

    layout: Annotated[
        str | None,
        _reading(
            "NAME", "What a line is: table (a rating; the default), matrix, lists (a user, then items) or baskets."
        ),
    ] = None
    user_col: Annotated[str | None, _reading("COL", "The users' column: its name, or its number from 1.")] = None
    item_col: Annotated[str | None, _reading("COL", "The items' column.")] = None
    rating_col: Annotated[str | None, _reading("COL", "The ratings' column, or none.")] = None
    time_col: Annotated[str | None, _reading("COL", "The times' column, or none.")] = None
    quantity_col: Annotated[str | None, _reading("COL", "The column whose quantities show returns, or none.")] = None
    sep: Annotated[str | None, _reading("TEXT", "The separator, such as ; or tab, if it is not found.")] = None
    encoding: Annotated[str | None, _reading("NAME", "The file's encoding, if not UTF-8.")] = None
    sheet: Annotated[str | None, _reading("NAME", "The sheet of a workbook that has several.")] = None
    date_order: Annotated[str | None, _reading("dmy|mdy", "Whether 01/03/2024 has the day or the month first.")] = None
    duplicates: Annotated[str, _reading("RULE", "For a repeated pair: last, first, sum, mean, max, min or error.")] = (
        "last"
    )
    min_rating: Annotated[float | None, _reading("X", "Drop ratings below this.")] = None
    min_user_ratings: Annotated[int | None, _reading("N", "Drop users with fewer ratings, until none has.")] = None
    min_item_ratings: Annotated[int | None, _reading("N", "Drop items with fewer ratings, until none has.")] = None
    dislike_below: Annotated[
        str | None, _reading("X", "For ranking, a lower rating is a dislike; or none. By default, 1 or 2 stars of 5.")
    ] = None
    unrated: Annotated[
        str | None, _reading("X", "The value that marks a like with no rating, or none. By default, a common 0 or -1.")
    ] = None
    labels: Annotated[str | None, _reading("FILE|COL", "Names for the items: a file, or a column of DATA.")] = None
    labels_encoding: Annotated[str | None, _reading("NAME", "The labels file's encoding, if not UTF-8.")] = None

    def given(self) -> dict[str, Any]:
        """The options that were given, as keyword arguments."""
        given = {name: value for name, value in asdict(self).items() if value != getattr(Reading, name)}
        return given | {name: parse_value(given[name]) for name in ("dislike_below", "unrated") if name in given}

    def of_pairs(self) -> dict[str, Any]:
        """The options that also apply to a file of pairs."""
        return {name: getattr(self, name) for name in ("user_col", "item_col", "sep", "encoding")}

    def of_histories(self) -> dict[str, Any]:
        """The options that also apply to a file of visitors."""
        return self.of_pairs() | {name: getattr(self, name) for name in ("rating_col", "time_col", "date_order")}

    def without(self, names: Collection[str]) -> Reading:
        """These options, with the named ones back at their defaults."""
        return Reading(**{name: value for name, value in vars(self).items() if name not in names})

    def unlabelled(self) -> Reading:
        """The options for a second file, such as test ratings. Only DATA is cut to its core."""
        return replace(self, labels=None, labels_encoding=None, min_user_ratings=None, min_item_ratings=None)


@dataclass(frozen=True)
class Running:
    jobs: Annotated[int, Option(metavar="N", help="Threads; -1 is every core.", rich_help_panel="Running")] = -1
    seed: Annotated[int, Option(metavar="N", help="The seed of any random choice.", rich_help_panel="Running")] = 0
    quiet: Quiet = False


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Spread a function's dataclass parameters into options, and run it with notes and progress on."""
    declared = inspect.signature(function, eval_str=True).parameters.values()
    groups: dict[str, Any] = {
        parameter.name: parameter.annotation for parameter in declared if is_dataclass(parameter.annotation)
    }
    spread = [parameter for parameter in declared if parameter.name not in groups]
    for group in groups.values():
        spread += inspect.signature(group, eval_str=True).parameters.values()
    spread.append(inspect.Parameter("show_help", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Help))

    @wraps(function)
    def run(show_help: bool, **given: Any) -> None:
        import pyarrow as pa

        from fastcf.runtime.blocks import default_threads, thread_count

        jobs = given.get("jobs", -1)
        pa.set_cpu_count(thread_count(jobs))
        pa.enable_signal_handlers(False)  # they need a thread, and abort the process if it cannot start
        quiet = given.get("quiet", False)
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        with until_reader_leaves(), reporting(quiet), default_threads(jobs):
            function(**given)

    signature = inspect.Signature([parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in spread])
    vars(run)["__signature__"] = signature
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in spread}
    return run


def parse_value(text: str) -> Any:
    """A number, true or false as such; anything else as text."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def parse_settings(pairs: list[str] | None, parse: Callable[[str], Any] = parse_value) -> dict[str, Any]:
    """The values of `--set NAME=V`, as keyword arguments."""
    settings = {}
    for pair in pairs or ():
        name, _, value = (part.strip() for part in pair.partition("="))
        if not name or not value:
            raise InputError(f"--set takes NAME=VALUE, such as alpha=0.3, not {pair!r}")
        if (name := name.replace("-", "_")) in settings:
            raise InputError(f"{name} is given twice")
        settings[name] = parse(value)
    return settings


_FOR_THE_DEMO = ("min_rating", "min_user_ratings", "min_item_ratings", "dislike_below", "unrated")


def load(data: str | None, reading: Reading) -> Ratings:
    """The ratings in DATA, or the demo if there is none, with their summary on standard error."""
    from fastcf.io.archive import is_model
    from fastcf.io.reading import read

    if data is not None and is_model(data):
        raise InputError(f"{data}: this needs a ratings file, and that is a saved model")
    ratings = _demo(reading) if data is None else read(data, **reading.given())
    note(ratings.summary)
    return ratings


def load_like(data: str, reading: Reading, other: Ratings) -> Ratings:
    """As `load`, for a file that goes with `other`, and is read in the same way."""
    from fastcf.io.reading import read_like

    ratings = read_like(data, other.schema, **reading.given())
    note(ratings.summary)
    return ratings


def _demo(reading: Reading) -> Ratings:
    from fastcf.data.generator import demo
    from fastcf.io.options import ReadOptions

    for name, value in asdict(reading).items():
        if name not in _FOR_THE_DEMO and value != getattr(Reading, name):
            raise InputError(f"--{name.replace('_', '-')} applies to a file, and no DATA was given")
    ratings, options = demo(), ReadOptions(**reading.given())
    log = replace(ratings.events(), min_rating=options.min_rating)
    from fastcf.io.reading import ratings_of_whole_log

    return ratings_of_whole_log(log, ratings.summary, ratings.schema, options)
