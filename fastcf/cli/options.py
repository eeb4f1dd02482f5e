"""The options that several commands share, and loading the ratings that they describe.

A command takes a whole group of options by annotating a parameter with the group's dataclass, as in
`def sim(reading: ReadingOptions)`.
"""

from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Annotated, Any

from typer import Argument, Option

from fastcf.cli.messages import note
from fastcf.errors import InputError
lazy from fastcf.data.generator import demo
lazy from fastcf.data.ratings import Ratings
lazy from fastcf.io.archive import is_model
lazy from fastcf.io.items import Choice, with_items
lazy from fastcf.io.options import ReadOptions
lazy from fastcf.io.reading import ratings_of_whole_log, read, read_like
lazy from fastcf.io.vectors import is_array_source

# The reading options that also apply to the built-in demo data. The others describe a file.
_DEMO_OPTIONS = ("min_rating", "min_user_ratings", "min_item_ratings", "dislike_below", "unrated")

Data = Annotated[
    str | None,
    Argument(
        metavar="DATA",
        show_default=False,
        help="A file of orders, clicks or ratings; a folder of them; - for standard input; or a name such as ml-1m. "
        "Left out, it is the built-in demo.",
    ),
]
DataOrModel = Annotated[
    str | None,
    Argument(
        metavar="DATA|MODEL",
        show_default=False,
        help="A file of orders, clicks or ratings, or a model that fit saved. Left out, it is the built-in demo.",
    ),
]
Output = Annotated[
    str | None, Option("-o", "--output", metavar="OUT", help="Write to this .csv, .tsv, .csv.gz or .parquet file.")
]
Quiet = Annotated[bool, Option("--quiet", "-q", help="No summary, notes or progress.", rich_help_panel="Running")]
IncludeSeen = Annotated[bool, Option("--include-seen", help="Let lists hold seen items, and count repeats as hits.")]
SetOption = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="NAME=V", help="Any other setting, such as alpha=0.3; repeatable.", rich_help_panel="Model"
    ),
]


def _reading(metavar: str, text: str) -> Any:
    """Declare an option in the "Reading" panel of the help."""
    return Option(metavar=metavar, help=text, rich_help_panel="Reading")


def _items(metavar: str, text: str) -> Any:
    """Declare an option in the "Items" panel of the help."""
    return Option(metavar=metavar, help=text, rich_help_panel="Items")


@dataclass(frozen=True)
class ReadingOptions:
    """The options that say how to read DATA and its item table, as arguments of `fastcf.read` and `read_items`."""

    items: Annotated[
        str | None,
        Option(metavar="FILE|COLS", help="A table that describes the items; or columns of DATA, as name,brand."),
    ] = None
    text: Annotated[
        str | None,
        _items("COLS", "The item table's columns of free text. If you name any columns, only those are used."),
    ] = None
    categories: Annotated[
        str | None, _items("COLS", "Its columns of categories, such as a brand, or Action|Comedy.")
    ] = None
    vectors: Annotated[
        str | None, _items("COL|NPY", "Its column of number lists, or a .npy file with a vector for each of its rows.")
    ] = None
    items_encoding: Annotated[str | None, _items("NAME", "Its encoding, if not UTF-8.")] = None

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
    quantity_col: Annotated[
        str | None, _reading("COL", "The column of quantities, where a negative one is a return; or none.")
    ] = None
    event_col: Annotated[
        str | None, _reading("COL", "The column of kinds of event, such as view and purchase, or none.")
    ] = None
    event_weights: Annotated[
        list[str] | None,
        _reading("KIND=W", "A weight for each kind of event, as view=1,purchase=4. Other kinds are left out."),
    ] = None
    drop_items: Annotated[list[str] | None, _reading("IDS", "Leave out these items, such as fees, as POST,DOT.")] = None
    sep: Annotated[str | None, _reading("TEXT", "The separator, such as ; or tab. By default it is detected.")] = None
    encoding: Annotated[str | None, _reading("NAME", "The file's encoding, if not UTF-8.")] = None
    sheet: Annotated[str | None, _reading("NAME", "The sheet of a workbook that has several.")] = None
    date_order: Annotated[str | None, _reading("dmy|mdy", "Whether 01/03/2024 has the day or the month first.")] = None
    duplicates: Annotated[
        str, _reading("RULE", "If a user has an item twice, keep the last, first, sum, mean, max or min; or error.")
    ] = "last"
    min_rating: Annotated[float | None, _reading("X", "Drop ratings below this.")] = None
    min_user_ratings: Annotated[int | None, _reading("N", "Keep only the users who have at least N ratings.")] = None
    min_item_ratings: Annotated[int | None, _reading("N", "Keep only the items that have at least N ratings.")] = None
    dislike_below: Annotated[
        str | None, _reading("X", "For ranking, a lower rating is a dislike; or none. By default, 1 or 2 stars of 5.")
    ] = None
    unrated: Annotated[
        str | None, _reading("X", "The value that marks a like with no rating, or none. By default, a common 0 or -1.")
    ] = None
    labels: Annotated[str | None, _reading("FILE|COL", "Names for the items: a file, or a column of DATA.")] = None
    labels_encoding: Annotated[str | None, _reading("NAME", "The labels file's encoding, if not UTF-8.")] = None

    def given(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as keyword arguments for `fastcf.read`."""
        given = {
            name: value for name, value in asdict(self).items() if value not in (getattr(ReadingOptions, name), [])
        }
        if self.event_weights:
            given["event_weights"] = parse_pairs(split_commas(self.event_weights), "--event-weights", "view=1")
        if self.drop_items:
            given["drop_items"] = split_commas(self.drop_items)
        return given | {name: parse_value(given[name]) for name in ("dislike_below", "unrated") if name in given}

    @property
    def files(self) -> tuple[str | None, ...]:
        """The values that may name an input file, which no output may replace."""
        return self.labels, self.items, self.vectors

    def without_items(self) -> ReadingOptions:
        """Return a copy without the options of the item table."""
        return self.without(["items", "text", "categories", "vectors", "items_encoding"])

    def for_pair_files(self) -> dict[str, Any]:
        """Return the options that also apply to a file of (user, item) pairs, such as --candidates."""
        return {name: getattr(self, name) for name in ("user_col", "item_col", "sep", "encoding")}

    def for_visitor_file(self) -> dict[str, Any]:
        """Return the options that also apply to the --visitors file, which holds the histories of new users."""
        return self.for_pair_files() | {name: getattr(self, name) for name in ("rating_col", "time_col", "date_order")}

    def without(self, names: Collection[str]) -> ReadingOptions:
        """Return a copy in which the named options are reset to their defaults."""
        return ReadingOptions(**{name: value for name, value in vars(self).items() if name not in names})

    def for_second_file(self) -> ReadingOptions:
        """Return the options for a second file, such as test ratings: no labels, items or minimum counts."""
        return self.without_items().without(["labels", "labels_encoding", "min_user_ratings", "min_item_ratings"])


@dataclass(frozen=True)
class RunOptions:
    """The options that say how a command runs."""

    jobs: Annotated[int, Option(metavar="N", help="Threads; -1 is every core.", rich_help_panel="Running")] = -1
    seed: Annotated[int, Option(metavar="N", help="The seed of any random choice.", rich_help_panel="Running")] = 0
    quiet: Quiet = False


def flag_of(name: str) -> str:
    """Return the flag for a field of an option group. For example, "min_rating" gives "--min-rating"."""
    return {"k": "-k", "settings": "--set"}.get(name, f"--{name.replace('_', '-')}")


def parse_value(text: str) -> Any:
    """Convert `text` to an int, a float or a bool if it spells one. Otherwise return it unchanged."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return {"true": True, "false": False}.get(text.lower(), text)


def split_commas(given: Iterable[str | None]) -> list[str]:
    """Return the values of an option that may be repeated, and may hold several values with commas between them."""
    return [each.strip() for text in given if text for each in text.split(",")]


def parse_pairs(
    pairs: Iterable[str], flag: str, example: str, parse: Callable[[str], Any] = parse_value
) -> dict[str, Any]:
    """Convert the NAME=VALUE strings of the option `flag` to a dict, calling `parse` on each value."""
    values = {}
    for pair in pairs:
        name, _, value = (part.strip() for part in pair.partition("="))
        if not name or not value:
            raise InputError(f"{flag} takes NAME=VALUE, such as {example}, not {pair!r}")
        if name in values:
            raise InputError(f"{name} is given twice")
        values[name] = parse(value)
    return values


def parse_settings(pairs: list[str] | None, parse: Callable[[str], Any] = parse_value) -> dict[str, Any]:
    """Convert the strings of --set to a dict. A name may have hyphens, as the options do, in place of underscores."""
    parts = (pair.partition("=") for pair in pairs or ())
    respelled = (name.replace("-", "_") + sign + value for name, sign, value in parts)
    return parse_pairs(respelled, "--set", "alpha=0.3", parse)


def load_ratings(data: str | None, reading: ReadingOptions) -> Ratings:
    """Read the ratings in DATA, or the demo data if DATA is None, and print their summary to standard error."""
    if data is not None and is_model(data):
        raise InputError(f"{data}: this needs a ratings file, and that is a saved model")
    of_ratings = reading.without_items()
    if reading.items is None and of_ratings != reading:
        raise InputError("--text, --categories, --vectors and --items-encoding describe a table; give it with --items")
    ratings = _load_demo(of_ratings) if data is None else read(data, **of_ratings.given())
    note(ratings.summary)
    if reading.items is not None:
        vectors = reading.vectors if is_array_source(reading.vectors) else split_commas([reading.vectors])
        choice = Choice.of(split_commas([reading.text]), split_commas([reading.categories]), vectors)
        ratings = with_items(ratings, reading.items, data, choice, reading.items_encoding)
        note(ratings.describe_items())
    return ratings


def load_ratings_like(data: str, reading: ReadingOptions, other: Ratings) -> Ratings:
    """Read a second ratings file with the same schema as `other`, and print its summary to standard error."""
    ratings = read_like(data, other.schema, **reading.given())
    note(ratings.summary)
    return ratings


def _load_demo(reading: ReadingOptions) -> Ratings:
    """Return the demo ratings, filtered by the reading options. Refuse any option that describes a file."""
    for name in reading.given():
        if name not in _DEMO_OPTIONS:
            raise InputError(f"{flag_of(name)} applies to a file, and no DATA was given")
    ratings, options = demo(), ReadOptions(**reading.given())
    log = replace(ratings.events(), min_rating=options.min_rating)
    return ratings_of_whole_log(log, ratings.summary, ratings.schema, options).with_side_data_of(ratings)
