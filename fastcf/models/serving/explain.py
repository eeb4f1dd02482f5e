"""Writing the `reason` column of finished lists, such as "because you liked Toy Story"."""

from typing import Any

import numpy as np

from fastcf.data.lookup import Lookup
from fastcf.data.ranking import Ranking
from fastcf.errors import InputError
from fastcf.kernels.jit import frozen
from fastcf.models.serving.fitted_model import Fitted
from fastcf.models.serving.request import Recipients, users_as_recipients, visitors_as_recipients
from fastcf.runtime import blocks, progress
from fastcf.types import VisitorsLike

_FOREIGN_LISTS = "these lists are from another model, or from before an update; ask for them again"
_SCORE_TOLERANCE = 1e-3
_MOST_DIFFERING_SHARE = 0.1  # a few scores may differ, where rounding settles a tie between neighbours
# A score has a term for each item of the user's history. Batches of this many terms keep the memory small.
_TERMS_PER_BATCH = 1 << 21
_TERMS_PER_SENTENCE = 50  # a sentence takes about as much memory as this many terms


def reasons_for(fitted: Fitted, ranking: Ranking, visitor: VisitorsLike | None, n_jobs: int) -> np.ndarray:
    """Write a sentence for each item in `ranking` that says why it was recommended, in an array like the scores."""
    if ranking.candidates != fitted.ratings.items:
        raise InputError(_FOREIGN_LISTS)
    recipients, positions = _recipients_of(fitted, ranking, visitor, n_jobs)
    words = np.full(ranking.indices.shape, "", object)
    has_items = ranking.lengths() > 0
    done = 0
    for group in recipients.groups:
        rows = group.rows(positions)
        places = np.flatnonzero(has_items & (rows >= 0))
        if not len(places):
            continue
        history_lengths = group.queries.ratings.matrix.row_counts[rows[places]]
        terms = (history_lengths + _TERMS_PER_SENTENCE) * ranking.indices.shape[1]
        for start, stop in blocks.cut_every(np.cumsum(terms), _TERMS_PER_BATCH):
            batch = places[start:stop]
            queries = group.queries._replace(rows=frozen(rows[batch], np.uint32))
            words[batch], scores = fitted.sentences(queries, ranking.indices[batch].astype(np.int64))
            _require_same_scores(scores, ranking.scores[batch][ranking.indices[batch] >= 0])
            done += len(batch)
            progress.report("Explaining", done, int(has_items.sum()))
    return words


def _require_same_scores(recomputed: np.ndarray, listed: np.ndarray) -> None:
    """Refuse lists whose scores are not this model's. The reasons would not add up to those scores."""
    agree = np.isclose(recomputed, listed, rtol=_SCORE_TOLERANCE, atol=_SCORE_TOLERANCE * np.abs(listed).max())
    if np.count_nonzero(~agree) > _MOST_DIFFERING_SHARE * len(agree):
        raise InputError(_FOREIGN_LISTS)


def _recipients_of(
    fitted: Fitted, ranking: Ranking, visitor: VisitorsLike | None, n_jobs: int
) -> tuple[Recipients, np.ndarray]:
    """Look up again the users or new visitors whom `ranking` was made for, so that their lists can be explained.

    Return them, and for each list the position of its owner among them.
    """
    is_for_one_visitor = ranking.queries is None
    is_for_visitors = is_for_one_visitor or ranking.for_visitors
    if is_for_visitors != (visitor is not None):
        raise InputError("a visitor's list, and no other, needs their items again as visitor")
    lookup = Lookup("fallback" if any(ranking.unknown) else "error")
    keys: Any = ranking.keys()
    if not is_for_visitors:
        recipients = users_as_recipients(fitted, keys, lookup, n_jobs)
        return recipients, recipients.rows
    recipients = visitors_as_recipients(fitted, visitor, lookup, n_jobs)
    if is_for_one_visitor != (recipients.ids is None):
        raise InputError("`visitor` must be what `recommend_new` was given")
    return recipients, recipients.rows if recipients.ids is None else recipients.ids.locate(keys)
