"""The options of `fastcf.read`, as one validated object that every step of reading receives."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from fastcf.data.event_log import DUPLICATES
from fastcf.data.item_table import category_key
from fastcf.data.rating_scale import ScaleChoice, check_scale_choice
from fastcf.data.schema import NO_COLUMN, Schema
from fastcf.errors import InputError, check_choice, check_int, check_number
from fastcf.types import ColumnChoice, IdsLike

ROLES = ("user", "item", "rating", "time", "quantity", "event")
# For each layout, the roles whose column can be chosen.
_CHOOSABLE = {"table": ROLES, "matrix": ("user", "item"), "lists": ("user", "item"), "baskets": ()}


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The arguments of `fastcf.read`, checked before any file is opened."""

    layout: str = "table"
    user_col: ColumnChoice = None
    item_col: ColumnChoice = None
    rating_col: ColumnChoice = None
    time_col: ColumnChoice = None
    quantity_col: ColumnChoice = None
    event_col: ColumnChoice = None
    event_weights: Mapping[str, float] | None = None
    drop_items: IdsLike | None = None
    sep: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    date_order: str | None = None
    duplicates: str = "last"
    min_rating: float | None = None
    min_user_ratings: int | None = None
    min_item_ratings: int | None = None
    dislike_below: ScaleChoice = None
    unrated: ScaleChoice = None
    labels: Any = None
    labels_encoding: str | None = None
    # How a model's training data was read. It supplies the defaults for a table that is used with that model.
    schema: Schema | None = None
    is_strict: bool = False  # if true, a table that contradicts `schema` is an error

    def __post_init__(self) -> None:
        check_choice("layout", self.layout, _CHOOSABLE)
        check_choice("duplicates", self.duplicates, DUPLICATES)
        self._settle_event_weights()
        if self.date_order is not None:
            check_choice("date_order", self.date_order, ("dmy", "mdy"))
        if self.min_rating is not None:
            check_number("min_rating", self.min_rating, -math.inf)
        for name in ("min_user_ratings", "min_item_ratings"):
            if (least := getattr(self, name)) is not None:
                check_int(name, least)
        check_scale_choice("dislike_below", self.dislike_below)
        if check_scale_choice("unrated", self.unrated) is not None and self.duplicates == "sum":
            raise InputError('`duplicates="sum"` adds values up, so none of them can be `unrated`')
        for role, column in self.chosen.items():
            if role not in _CHOOSABLE[self.layout] and column != NO_COLUMN:
                raise InputError(f'`{role}_col` does not apply with `layout="{self.layout}"`')

    def _settle_event_weights(self) -> None:
        """Check `event_weights`, or take those of `schema`. A pair then gets its largest weight, by default."""
        weights = self.event_weights
        if weights is None and self.schema is not None and self.rating_col is None:
            weights = self.schema.event_weights
        if weights is None:
            return
        if not isinstance(weights, Mapping) or not weights:
            raise InputError('`event_weights` goes from kinds to numbers, as in {"view": 1, "purchase": 4}')
        if self.layout != "table" or self.rating_col not in (None, NO_COLUMN) or self.event_col == NO_COLUMN:
            raise InputError(
                "`event_weights` needs a table with a column of kinds, and takes the place of `rating_col`"
            )
        checked = {
            category_key(kind): check_number(f"the weight of {kind}", each, most=1e6) for kind, each in weights.items()
        }
        vars(self).update(event_weights=checked, duplicates="max" if self.duplicates == "last" else self.duplicates)

    @property
    def scale_choices(self) -> tuple[ScaleChoice, ScaleChoice]:
        """Return the options that override the inferred rating scale, as (`dislike_below`, `unrated`).

        With `duplicates="sum"` the values are amounts, so none of them means "not rated", and `unrated` is "none".
        """
        return self.dislike_below, "none" if self.duplicates == "sum" else self.unrated

    @property
    def core(self) -> tuple[int, int] | None:
        """Return the k-core thresholds (`min_user_ratings`, `min_item_ratings`), or None if neither was given."""
        if self.min_user_ratings is None and self.min_item_ratings is None:
            return None
        return self.min_user_ratings or 1, self.min_item_ratings or 1

    @property
    def chosen(self) -> dict[str, str | int]:
        """Return the columns that the caller named, by role, such as {"user": "customer", "rating": 3}."""
        return {role: column for role in ROLES if (column := getattr(self, f"{role}_col")) is not None}
