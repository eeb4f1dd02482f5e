"""What the first read of a data set settled, so that later files are read in the same way."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, NamedTuple

from fastcf.data.rating_scale import Scale
from fastcf.errors import InputError

NO_COLUMN = "none"


class IdRule(NamedTuple):
    """How the ids of one column are spelled."""

    are_integers: bool = True  # all or most of them, so 12.0 and 1,234 are integers too, and NA is a blank
    blanks: tuple[str, ...] = ()  # of NA and its like, those that were taken as blanks
    not_blanks: tuple[str, ...] = ()  # and those that were taken as ids


@dataclass(frozen=True)
class Schema:
    """The form of a data set. A model saves it, and reads its updates, tests and visitors by it.

    None stands for what the data did not show, such as the order of day and month where every date was 2024-03-01.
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

    def id_rule(self, side: str) -> IdRule:
        return self.user_ids if side == "user" else self.item_ids

    def completed_by(self, later: Schema) -> Schema:
        """This schema, with what a later file has shown of the spellings that it left open."""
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
        """The inverse of `to_json`. A file may come from anywhere, so each field is given its type."""

        def optional(kind: type, value: Any) -> Any:
            return None if value is None else kind(value)

        def id_rule(are_integers: Any, blanks: Any, not_blanks: Any) -> IdRule:
            return IdRule(bool(are_integers), tuple(map(str, blanks)), tuple(map(str, not_blanks)))

        try:
            dislike_below, unrated, typical_like, lowest, highest, is_measured, is_given = stored["scale"]
            numbers = float(dislike_below), optional(float, unrated), float(typical_like), float(lowest), float(highest)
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
                scale=Scale(*numbers, bool(is_measured), bool(is_given)),
                **texts,
            )
        except (KeyError, TypeError, ValueError, AttributeError, OverflowError):
            raise InputError("its reading schema is damaged") from None
