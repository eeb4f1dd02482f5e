"""`Queries`, the argument of a scorer's methods: whose histories to score, and which items they may get."""

from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
lazy from scipy.sparse import csr_matrix

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.reranking import Reranking
from fastcf.kernels.sparse.csr import CSR
from fastcf.kernels.topk.lists import Request

NOTHING = CSR.trusted(np.zeros(1), np.empty(0), np.empty(0), (0, 0))  # stands for no entries in any row
KEPT = "_kept"  # the start of the attributes in which `per_user` keeps its results


class Queries(NamedTuple):
    """A batch of users or visitors to score items for, with the rules for their lists.

    Attributes
    ----------
    ratings : Ratings
        Histories over the model's items: those that it was fitted to, or those of visitors.
    rows : ndarray of uint32
        Which of them are asked about, in order. To index what was learned of each user, take `users`.
    known : bool
        Whether `rows` are also positions among the model's users, so that what it learned of them applies.
    allowed : ndarray
        For each item, 1 if it may be listed and NaN if not.
    barred : CSR
        In the rows of `ratings`, the items that each must not get. It may have no rows.
    n_jobs : int
        The threads to use.
    fill : bool, default True
        Whether a list that would be short is filled from the popular items.
    recency : CSR, optional
        Under a trend: the likes of `ratings`, each with a weight that is 1 for a user's newest.
    candidates : CSR, optional
        In the rows of `ratings`, the only items that each may get. `Fitted.top` sees to it, so a scorer need not.
    reranking : Reranking, optional
        Caps, variety and reserved places. `Fitted.top` sees to these too.
    """

    ratings: Ratings
    rows: np.ndarray
    known: bool
    allowed: np.ndarray
    barred: CSR
    n_jobs: int
    fill: bool = True
    recency: CSR | None = None
    candidates: CSR | None = None
    reranking: Reranking | None = None

    @property
    def weights(self) -> CSR:
        """The weight of each like, as a matrix of the shape of `ratings`. It is 1 unless a trend has lowered it."""
        return self.ratings.liked if self.recency is None else self.recency

    @property
    def users(self) -> np.ndarray:
        """Each query's position among the model's users. Visitors have none, so for them this raises an error."""
        if not self.known:
            raise InputError("this model scores only the users that it was fitted to, and no visitor")
        return self.rows

    def likes(self) -> csr_matrix:
        """Return a SciPy matrix of queries x items, which holds the `weights` of each query's likes."""
        return self.weights.take(self.rows).to_scipy()

    def take(self, which: Any) -> Queries:
        """Return some of the queries. `which` is a slice, positions or booleans."""
        return self._replace(rows=frozen(self.rows[which], np.uint32))

    def with_seen(self) -> Queries:
        """Return a copy in which users may be recommended items that they already have, except refunded ones."""
        return self._replace(barred=self.ratings.returned or NOTHING)

    def request(self, n: int) -> Request:
        """Return these queries in the form that the kernels take, asking for lists of n items."""
        return Request(self.rows, n, self.barred, self.allowed, self.n_jobs)


def as_allowed(can_list: np.ndarray) -> np.ndarray:
    """Turn booleans into the form of `Queries.allowed`. Kernels multiply scores by it, and NaN is never listed."""
    return frozen(np.where(can_list, 1, np.nan), np.float64)


def per_user[T](method: Callable[[Any, Queries], T]) -> Callable[[Any, Queries], T]:
    """Decorate a scorer's method that computes something for every user in `queries.ratings`, so that it is cached.

    The result for the model's own users is kept for good. The result for visitors is kept as long as their ratings
    exist.
    """
    name = f"{KEPT}{method.__name__}"

    @wraps(method)
    def derive(self: Any, queries: Queries) -> T:
        key: str | Ratings
        if queries.known:
            kept, key = vars(self), name
        else:  # kept only as long as the visitors are
            kept, key = vars(self).setdefault(f"{name}_of_visitors", WeakKeyDictionary()), queries.ratings
        if key not in kept:
            kept[key] = method(self, queries)
        return kept[key]

    return derive
