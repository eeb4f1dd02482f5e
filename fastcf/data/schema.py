"""`Schema` records how a data set was first read, so that later files are read in the same way."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from fastcf.data.rating_scale import Scale
from fastcf.errors import InputError

NO_COLUMN = "none"


class IdRule(NamedTuple):
    """How to read one id column: whether its ids are integers, and which ids such as NA mean that the id is missing."""

    are_integers: bool = True  # if most ids are integers, then 12.0 and 1,234 are too, and NA is a blank
    blanks: tuple[str, ...] = ()  # the placeholders, such as NA, that were read as a missing id
    not_blanks: tuple[str, ...] = ()  # the placeholders that were read as real ids


@dataclass(frozen=True)
class Schema:
    """A record of how a data set was read: its file format, columns, spelling of numbers and dates, and rating scale.

    A model saves its schema, and uses it to read updates, test files and new users' histories. A field is None if the
    data did not show it. For example, dates such as 2024-03-01 do not show whether 1/3/2024 starts with the day.
    """

    layout: str = "table"
    sep: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    # For each role, such as "user": the name of its column, or its number if there was no header; or `NO_COLUMN`.
    columns: Mapping[str, str] = field(default_factory=dict)
    chosen: tuple[str, ...] = ()  # the roles whose column the caller named
    width: int | None = None  # the number of columns, if there was no header
    zero_is_blank: bool | None = None  # in the layout "matrix"
    user_ids: IdRule = IdRule()
    item_ids: IdRule = IdRule()
    decimal_comma: Mapping[str, bool] = field(default_factory=dict)  # by role
    date_order: str | None = None
    time_unit: str | None = None  # a key of `clock.UNITS`, or `clock.STEPS`
    scale: Scale = Scale()
    item_columns: tuple[str, ...] = ()  # the columns of the data that gave the item table
    event_weights: Mapping[str, float] | None = None  # by kind of event, in lower case
    dropped_items: tuple[str, ...] = ()  # the ids whose rows are left out

    def id_rule(self, side: str) -> IdRule:
        """Return the id rule for `side`, which is "user" or "item"."""
        return self.user_ids if side == "user" else self.item_ids

    def completed_by(self, later: Schema) -> Schema:
        """Return this schema, with any unknown decimal mark, date order or time unit taken from a later file."""
        return replace(
            self,
            decimal_comma={**later.decimal_comma, **self.decimal_comma},
            date_order=self.date_order or later.date_order,
            time_unit=self.time_unit or later.time_unit,
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: Any) -> Schema:
        """Rebuild a schema from the output of `to_json`. Each field is converted, because a file may be damaged."""

        def optional(kind: Callable[[Any], Any], value: Any) -> Any:
            return None if value is None else kind(value)

        def id_rule(are_integers: Any, blanks: Any, not_blanks: Any) -> IdRule:
            return IdRule(bool(are_integers), tuple(map(str, blanks)), tuple(map(str, not_blanks)))

        try:
            dislike_below, unrated, typical_like, lowest, highest, is_measured, is_given = stored["scale"]
            scale = Scale(
                dislike_below=float(dislike_below),
                unrated=optional(float, unrated),
                typical_like=float(typical_like),
                lowest=float(lowest),
                highest=float(highest),
                is_measured=bool(is_measured),
                is_given=bool(is_given),
            )
            texts = {
                name: optional(str, stored[name]) for name in ("sep", "encoding", "sheet", "date_order", "time_unit")
            }
            return cls(
                layout=str(stored["layout"]),
                columns={str(role): str(column) for role, column in stored["columns"].items()},
                chosen=tuple(map(str, stored["chosen"])),
                width=optional(int, stored["width"]),
                zero_is_blank=optional(bool, stored["zero_is_blank"]),
                user_ids=id_rule(*stored["user_ids"]),
                item_ids=id_rule(*stored["item_ids"]),
                decimal_comma={str(role): bool(has) for role, has in stored["decimal_comma"].items()},
                scale=scale,
                event_weights=optional(
                    lambda given: {str(kind): float(given[kind]) for kind in given}, stored["event_weights"]
                ),
                dropped_items=tuple(map(str, stored["dropped_items"])),
                item_columns=tuple(map(str, stored["item_columns"])),
                **texts,
            )
        except LookupError, TypeError, ValueError, AttributeError, OverflowError:
            raise InputError("its reading schema is damaged") from None
