"""What a scorer is asked."""

from collections.abc import Callable
from functools import wraps
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.lists import Request
from fastcf.kernels.sparse.csr import CSR

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

T = TypeVar("T")
NOTHING = CSR.trusted(np.zeros(1), np.empty(0), np.empty(0), (0, 0))  # stands for no entries in any row
KEPT = "_kept"  # the start of the attributes in which `per_user` keeps its results


class Queries(NamedTuple):
    """The histories to score items for.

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

    @property
    def weights(self) -> CSR:
        """How much each like counts, in the rows of `ratings`."""
        return self.ratings.liked if self.recency is None else self.recency

    @property
    def users(self) -> np.ndarray:
        """Each query's position among the model's users. For visitors, who have none, it is an error."""
        if not self.known:
            raise InputError("this model scores only the users that it was fitted to, and no visitor")
        return self.rows

    def likes(self) -> "csr_matrix":
        """A SciPy matrix with a row for each query, and its `weights`: 1 for a like, unless a trend has aged it."""
        return self.weights.take(self.rows).to_scipy()

    def take(self, which: Any) -> "Queries":
        """Some of the queries, chosen by `which`: a slice, positions or booleans."""
        return self._replace(rows=frozen(self.rows[which], np.uint32))

    def with_seen(self) -> "Queries":
        """The same queries, which may now get what they have. What they returned stays barred."""
        return self._replace(barred=self.ratings.returned or NOTHING)

    def request(self, n: int) -> Request:
        """These queries as the kernels take them, for lists of n."""
        return Request(self.rows, n, self.barred, self.allowed, self.n_jobs)


def as_allowed(can_list: np.ndarray) -> np.ndarray:
    """Turn booleans into the form of `Queries.allowed`. Kernels multiply scores by it, and NaN is never listed."""
    return frozen(np.where(can_list, 1, np.nan), np.float64)


def per_user(method: Callable[[Any, Queries], T]) -> Callable[[Any, Queries], T]:
    """Mark a method that derives something for every row of `queries.ratings`. It runs once for each such table."""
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
