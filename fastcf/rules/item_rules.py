"""The rules that use what is known about the items: `where`, `max_per`, `diversity` and `new_items`."""

import operator
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
lazy from rapidfuzz import process
lazy from scipy import sparse

from fastcf.data.arrays import texts
from fastcf.data.item_table import Categories, ItemTable, category_key
from fastcf.data.lookup import Lookup
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError, check_int, check_number
from fastcf.io.cleaning.values import as_numbers
from fastcf.io.items import named_column
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.reranking import Features, Reranking
from fastcf.kernels.similarity.scatter import NO_ROWS
from fastcf.kernels.sparse.csr import CSR

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_CONDITION = re.compile(r"(<=|>=|<|>|!=)\s*(.+)", re.DOTALL)
_SUGGESTIONS = 5


class ItemRules(NamedTuple):
    """These arguments of `recommend`, as the caller gave them."""

    where: Mapping[str, Any] | None = None
    max_per: Mapping[str, int] | None = None
    diversity: float = 0
    new_items: int = 0

    def check(self) -> None:
        """Refuse a rule that is wrong whatever the items are."""
        for name, rule, example in (("where", self.where, '"Horror"'), ("max_per", self.max_per, "2")):
            if rule is not None and not isinstance(rule, Mapping):
                raise InputError(f'`{name}` goes from columns to values, as in {{"genres": {example}}}')
        for cap in (self.max_per or {}).values():
            check_int("each cap in `max_per`", cap)
        check_number("`diversity`", self.diversity, most=1)
        check_int("`new_items`", self.new_items, least=0)

    def resolve(self, ratings: Ratings, allowed: np.ndarray, lookup: Lookup) -> tuple[np.ndarray, Reranking | None]:
        """Return `allowed` without the items that `where` leaves out, and the other rules as kernels take them."""
        self.check()
        for column, wanted in (self.where or {}).items():
            fits = _fitting_items(column, _categories(ratings.item_rows, column, "where"), wanted, lookup)
            allowed = frozen(np.where(fits, allowed, np.nan), np.float64)
        if not (self.max_per or self.diversity or self.new_items):
            return allowed, None
        columns = [(_categories(ratings.item_rows, name, "max_per"), cap) for name, cap in (self.max_per or {}).items()]
        columns = [(each, min(cap, len(allowed))) for each, cap in columns]
        no_features = Features(NO_ROWS, np.empty((0, 0), np.float32))
        return allowed, Reranking(
            groups=_side_by_side([each.members for each, _ in columns]),
            caps=np.repeat([cap for _, cap in columns], [len(each.values) for each, _ in columns] or 0),
            longest=min(
                [_longest_list(each.members, cap, allowed == 1) for each, cap in columns], default=len(allowed)
            ),
            diversity=self.diversity,
            features=ratings.item_features if self.diversity else no_features,
            new_items=self.new_items,
            is_new=ratings.likes.column_counts == 0,
        )


def _categories(table: ItemTable | None, column: str, rule: str) -> Categories:
    if table is None:
        raise InputError(f"`{rule}` refers to a column of an item table, and the model has none; fit it with `items`")
    return table.categories(named_column(list(table.cells), column, rule))


def _fitting_items(column: str, categories: Categories, wanted: Any, lookup: Lookup) -> np.ndarray:
    """Return a boolean for each item: whether it has any of the `wanted` values, and passes all the comparisons."""
    values = list(wanted) if isinstance(wanted, Iterable) and not isinstance(wanted, str) else [wanted]
    fits, has_any = np.ones(categories.members.shape[0], bool), np.zeros(len(categories.values), bool)
    names_values = not values
    for value in values:
        condition = None if category_key(value) in categories.values else _CONDITION.fullmatch(str(value).strip())
        if condition is None:
            has_any |= _is_value(column, categories, value, lookup)
            names_values = True
        elif condition[1] == "!=":
            fits &= ~categories.items_with(_is_value(column, categories, condition[2], lookup))
        else:
            fits &= categories.items_with(_compared(column, categories, *condition.groups()))
    return fits & categories.items_with(has_any) if names_values else fits


def _is_value(column: str, categories: Categories, value: Any, lookup: Lookup) -> np.ndarray:
    """Return a boolean for each of a column's values: whether it is `value`. If none is, that is most likely a typo."""
    is_value = np.zeros(len(categories.values), bool)
    if (key := category_key(value)) in categories.values:
        is_value[categories.values[key]] = True
    elif not lookup.forgives:
        nearest = ", ".join(
            repr(each[:40]) for each, *_ in process.extract(key, list(categories.values), limit=_SUGGESTIONS)
        )
        raise InputError(
            f"no item that the model knows has {value!r} in {column}; the nearest values are {nearest or 'none'}; "
            '`unknown="fallback"` allows that'
        )
    return is_value


def _compared(column: str, categories: Categories, comparison: str, bound: str) -> np.ndarray:
    """Compare each of a column's values with `bound`: as numbers, or as text if it is a date such as 2024-03-01."""
    if re.match(r"\d{4}-\d\d", bound):
        return np.array(
            [_COMPARISONS[comparison](each[: len(bound)], bound.lower()) for each in categories.values], bool
        )
    if np.isnan(limit := as_numbers(texts([bound]))[0]):
        raise InputError(f"{column} can be compared only with a number or a date, and not with {bound!r}")
    numbers = as_numbers(texts(list(categories.values)))
    if np.isnan(numbers).any():
        example = list(categories.values)[int(np.isnan(numbers).argmax())]
        raise InputError(
            f"{column} cannot be compared with {bound}, since it holds {example[:40]!r}, which is no number"
        )
    return _COMPARISONS[comparison](numbers, limit)


def _side_by_side(matrices: list[CSR]) -> CSR:
    if len(matrices) <= 1:
        return next(iter(matrices), NO_ROWS)
    joined = sparse.hstack([each.to_scipy() for each in matrices], "csr")
    return CSR.trusted(joined.indptr, joined.indices, joined.data, joined.shape)


def _longest_list(members: CSR, cap: int, is_allowed: np.ndarray) -> int:
    """Return a bound on a list's length under one cap, so that no time goes on lists that cannot be filled."""
    sizes = np.bincount(members.indices[members.spread(is_allowed)])
    return max(int(np.minimum(sizes, cap).sum() + np.count_nonzero(is_allowed & (members.row_counts == 0))), 1)
