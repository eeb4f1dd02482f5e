"""A model's life: its arguments, fitting and saving."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from fastcf.data.ids import Ids
from fastcf.errors import InputError, check_choice
from fastcf.io import archive
from fastcf.kernels.sparse.csr import CSR
from fastcf.ratings import Ratings, as_ratings
from fastcf.runtime import blocks

_LARGEST_RATING = 1e30  # scores are float32


class NotFittedError(InputError, AttributeError):
    """A model was used before `fit`."""


@dataclass(eq=False, repr=False, kw_only=True)
class Estimator:
    """Arguments are dataclass fields, kept as given; `settings` is a copy with the defaults filled in."""

    feedbacks: ClassVar[tuple[str, ...]] = ("implicit", "explicit")
    transfers: ClassVar[bool] = False  # whether `fit` takes a source domain
    feedback: str = "implicit"
    n_jobs: int = -1

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> Self:
        """Change arguments. They take effect at the next `fit`, but for `n_jobs`, which does at once."""
        for name in params:
            check_choice(f"{type(self).__name__} argument", name, self.get_params())
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        changed = (field.name for field in fields(self) if getattr(self, field.name) != field.default)
        return f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in changed)})"

    def check(self) -> None:
        """Raise now if `fit` would refuse an argument."""
        self._resolved()

    def fit(self, ratings: Any) -> Self:
        """Learn from `Ratings`, a DataFrame or a SciPy matrix, and return the model."""
        return self._learn(as_ratings(ratings))

    def _learn(self, data: Ratings, **parts: Any) -> Self:
        if not len(data):
            raise InputError("there are no ratings to fit")
        # A copy does the learning, so a fit that fails or is interrupted leaves this model as it was.
        model = replace(self)
        vars(model).update(parts, users=data.users, items=data.items, ratings=data.matrix)
        model.dislike_below = data.dislikes.below
        model.settings = model._resolved()
        if model.settings.feedback == "explicit" and not data.has_values:
            raise InputError('feedback="explicit" predicts ratings and this data has none; use --rating-col')
        if model.settings.feedback == "explicit" and data.matrix.value_stats.largest > _LARGEST_RATING:
            raise InputError(
                f"ratings of size {data.matrix.value_stats.largest:g} are past the limit of 1e30; rescale them"
            )
        if model.settings.feedback == "implicit" and data.summary.dislikes == len(data):
            raise InputError(f"every rating is a dislike, below {data.dislikes.below:g}; change --dislike-below")
        model._fit(data)
        self.__dict__ = vars(model)
        return self

    if TYPE_CHECKING:  # set by fitting

        def __post_init__(self) -> None:
            self.users: Ids
            self.items: Ids
            self.ratings: CSR
            self.dislike_below: float
            self.settings: Self
    else:

        def __getattr__(self, name: str) -> Any:
            if name in ("users", "items", "ratings", "settings"):
                raise NotFittedError(f"this {type(self).__name__} is not fitted; call fit first")
            return object.__getattribute__(self, name)

    def save(self, path: str | PathLike) -> None:
        """Write the model as one .npz file, which `fastcf.load` opens. It appears whole or not at all."""
        archive.write(path, self._header(), self._parts())

    def _header(self) -> dict[str, Any]:
        arguments = {"params": self.get_params(), "settings": self.settings.get_params()}
        return {"model": type(self).__name__, **arguments}

    def _parts(self) -> dict[str, Any]:
        data = {"users": self.users, "items": self.items, "ratings": self.ratings}
        return {**data, "dislike_below": self.dislike_below, **self._learned()}

    def __getstate__(self) -> dict[str, Any]:
        """Pickle what was learned, and leave out the scratch memory and all else that is derived."""
        fitted = {"settings": self.settings, **self._parts()} if "settings" in vars(self) else {}
        return {**self.get_params(), **fitted}

    def _resolved(self) -> Self:
        """A copy of the arguments, checked, with the defaults filled in."""
        check_choice(f"{type(self).__name__} feedback", self.feedback, self.feedbacks)
        blocks.thread_count(self.n_jobs)
        plain = {name: value.item() for name, value in self.get_params().items() if isinstance(value, np.generic)}
        if self.get_params().get("random_state", 0) is None:  # a fresh seed, which `settings` then records
            plain["random_state"] = int(np.random.default_rng().integers(2**31))
        return replace(self, **plain)

    def _fill(self, **defaults: Any) -> None:
        vars(self).update({name: value for name, value in defaults.items() if getattr(self, name) is None})

    def _fit(self, data: Ratings) -> None:
        """Learn what cannot be derived on first use."""

    def _learned(self) -> dict[str, Any]:
        """The attributes that `_fit` set."""
        return {}

    def _restore(self, stored: archive.Archive) -> None:
        """Set those attributes from a saved model, checking each."""
