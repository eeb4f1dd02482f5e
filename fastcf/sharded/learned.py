"""What fitting leaves on the workers."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastcf.models.scorers.base import Scorer
from fastcf.types import Future


class Learned(NamedTuple):
    """`scorer(histories, *arguments[i])` scores the users of shard i, on a worker."""

    scorer: Callable[..., Scorer]
    arguments: Sequence[tuple[Future, ...]]
