"""A fitted model, in positions and not ids: its scorer, and the fallbacks that its feedback calls for."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.rating_scale import Scale
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.kernels import top_k
from fastcf.kernels.jit import frozen
from fastcf.kernels.scoring.lists import Lists
from fastcf.kernels.sparse.building import pack
from fastcf.models.params import Settings
from fastcf.models.scorers.base import Derived, Scorer
from fastcf.models.scorers.constant import Biases, Constant
from fastcf.models.scorers.queries import Queries, as_allowed, per_user
from fastcf.models.scorers.reasons import Reasons
from fastcf.models.serving.candidates import Standings, top_of_candidates
from fastcf.models.update import UpdateHistory
from fastcf.runtime import memory

_ONE_VISITOR = Ids(np.zeros(1), noun="user")
_LARGEST_RATING = 1e30  # scores are float32


@dataclass(frozen=True, eq=False)
class Fitted(Derived):
    """It never changes, so a model is refitted by swapping one reference.

    `ratings` is as it was given, and `histories` is `ratings` as the scorer sees them.
    """

    settings: Settings
    ratings: Ratings
    histories: Ratings
    scorer: Scorer
    history: UpdateHistory = UpdateHistory()

    @staticmethod
    def require_usable(ratings: Ratings) -> None:
        """Refuse ratings that nothing can be learned from under this feedback."""
        raise NotImplementedError

    @staticmethod
    def as_evidence(ratings: Ratings) -> Ratings:
        """Ratings whose `likes` are what scores may rest on."""
        return ratings

    @cached_property
    def scale(self) -> tuple[float, float]:
        """The lowest and highest rating."""
        values = self.ratings.rated.matrix.data
        return (float(values.min()), float(values.max())) if len(values) else (1.0, 1.0)

    @cached_property
    def like_counts(self) -> np.ndarray:
        return self.histories.likes.column_counts

    def among(self, like_counts: np.ndarray, scale: tuple[float, float]) -> Fitted:
        """The same, where its users are only some of those who gave these counts and this scale."""
        part = replace(self)
        vars(part).update(like_counts=like_counts, scale=scale)
        return part

    @cached_property
    def listable(self) -> np.ndarray:
        """For each item, 1 if the model can list it and NaN if not."""
        return as_allowed(self.scorer.can_list(self.like_counts))

    @cached_property
    def popular(self) -> Scorer:
        return self.scorer.fallback() or popularity(self.like_counts)

    def known(self, rows: np.ndarray, n_jobs: int) -> Queries:
        """Queries for the users at these positions."""
        return Queries(self.histories, frozen(rows, np.uint32), True, self.listable, self.ratings.seen, n_jobs)

    def visitors(self, ratings: Ratings, n_jobs: int) -> Queries:
        """Queries for every row of `ratings`, which are over this model's items and follow its scale."""
        rows = frozen(np.arange(len(ratings.users)), np.uint32)
        return Queries(self.as_evidence(ratings), rows, False, self.listable, ratings.seen, n_jobs)

    def visitors_with(
        self, users: Ids, rows: np.ndarray, items: np.ndarray, values: np.ndarray, n_jobs: int
    ) -> Queries:
        """Queries for `users`, from their events, oldest first. Of a repeated pair, the last value counts."""
        shape = len(users), len(self.ratings.items)
        cells, last = np.unique((rows.astype(np.int64) * shape[1] + items)[::-1], return_index=True)
        matrix = pack(*np.divmod(cells, shape[1]), values[::-1][last], shape)
        history = Ratings(users, self.ratings.items, matrix, -last, schema=self.ratings.schema, has_clock=False)
        return self.visitors(history, n_jobs)

    def visitor(self, items: np.ndarray, values: np.ndarray, n_jobs: int) -> Queries:
        """The query of one visitor, as in `visitors_with`."""
        return self.visitors_with(_ONE_VISITOR, np.zeros(len(items), int), items, values, n_jobs)

    def stranger(self, count: int, n_jobs: int) -> Queries:
        """The query of someone with no history, `count` times."""
        return self.visitor(np.empty(0, int), np.empty(0), n_jobs).take(np.zeros(count, int))

    def top(self, queries: Queries, n: int) -> Lists:
        memory.require(8 * n * len(queries.rows), "listing so many items", "lower n, or ask for fewer users at a time")
        if queries.candidates is not None:
            return top_of_candidates(queries, queries.candidates, n, self._standings)
        return self.scorer.top(queries, n)

    def _standings(self, queries: Queries, items: np.ndarray) -> Standings:
        return Standings(self.scorer.score_pairs(queries, items), np.zeros(len(items), bool), np.zeros(len(items)))

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predict(self, rows: np.ndarray, items: np.ndarray, n_jobs: int) -> np.ndarray:
        """The rating of each pair of positions, where -1 is an unknown id."""
        raise InputError('this model only ranks; to predict, fit it with `feedback="explicit"`')

    def explain(self, query: Queries, items: np.ndarray) -> list[Reasons]:
        return self.scorer.explain(query, items)

    def sentences(self, queries: Queries, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The main reasons, in words, for each item of the padded `lists`, which has a row for each of `queries`.

        The scores that they add up to come second, without the padding.
        """
        likes = queries.ratings.likes.take(queries.rows)
        verbs = np.full(len(lists), "liked", object)
        verbs[likes.entry_rows()[likes.data < self.scale[1]]] = "rated"  # "liked" would say too much
        words, listed = np.full(lists.shape, "", object), lists >= 0
        words[listed], scores = self._sentences(queries, lists, verbs[listed.nonzero()[0]])
        return words, scores

    def _sentences(self, queries: Queries, lists: np.ndarray, verbs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError


class Ranker(Fitted):
    """Implicit feedback. A dislike is seen and nothing more, and a history with no likes gets the popular items."""

    @staticmethod
    def require_usable(ratings: Ratings) -> None:
        if ratings.summary.dislikes == len(ratings):
            threshold = ratings.scale.dislike_below
            raise InputError(f"every rating is a dislike, below {threshold:g}; change `dislike_below`")

    @per_user
    def _blank_rows(self, queries: Queries) -> np.ndarray | None:
        blank = self.scorer.history_lengths(queries) == 0
        return blank if blank.any() else None

    def _blank(self, queries: Queries) -> np.ndarray | None:
        """Which of the queries, if any, have no history to rank from."""
        rows = self._blank_rows(queries)
        if rows is None:
            return None
        blank = rows.take(queries.rows)  # `take` and `count_nonzero` spare one user's list a few microseconds
        return blank if np.count_nonzero(blank) else None

    def top(self, queries: Queries, n: int) -> Lists:
        if queries.candidates is not None:  # their standings have the fallback and the fill in them
            return super().top(queries, n)
        blank = self._blank(queries)
        if blank is not None and blank.all():
            return self.popular.top(queries, n)
        indices, scores = super().top(queries, n)
        if blank is not None:
            indices[blank], scores[blank] = self.popular.top(queries.take(blank), n)
        if queries.fill and -1 in indices[:, -1].tolist():
            short = np.flatnonzero(indices[:, -1] < 0)
            indices[short], scores[short] = self._filled(queries.take(short), indices[short], scores[short])
        return indices, scores

    def _standings(self, queries: Queries, items: np.ndarray) -> Standings:
        blank = self._blank(queries)
        ranked = np.ones(len(items), bool) if blank is None else ~blank
        popularity = self.popular.score_pairs(queries, items).astype(np.float32)
        scores = popularity.copy()
        if ranked.any():
            scores[ranked] = self.scorer.score_pairs(queries.take(ranked), items[ranked])
        is_fill = ranked & ~(scores > (-np.inf if self.scorer.lists_all else 0))
        if not queries.fill:
            scores[is_fill] = np.nan
        else:
            scores[is_fill] = np.fmin(scores[is_fill], 0) if self.scorer.has_negative_scores else 0
        return Standings(scores, is_fill, np.where(is_fill, popularity, 0))

    def _filled(self, queries: Queries, indices: np.ndarray, scores: np.ndarray) -> Lists:
        """Short lists, with popular items after their own. One that the model scores below 0 is the last resort."""
        n, size = indices.shape[1], len(queries.allowed)
        spare = n
        while True:
            extra = self.popular.top(queries, min(n + spare, size))[0]
            extra_scores = self._fill_scores(queries, indices, extra)
            free = np.count_nonzero(indices >= 0, axis=1) + np.count_nonzero(extra_scores == 0, axis=1)
            if n + spare >= size or ((free >= n) | (extra[:, -1] < 0)).all():
                break
            spare *= 4
        own_first = np.where(indices >= 0, np.float32(np.inf), np.float32(np.nan))
        places, _ = top_k(np.hstack([own_first, extra_scores]), n, n_jobs=queries.n_jobs)
        items, values = (
            np.take_along_axis(np.hstack(both), places, 1) for both in ((indices, extra), (scores, extra_scores))
        )
        return np.where(places < 0, -1, items), np.where(places < 0, 0, values)

    def _fill_scores(self, queries: Queries, listed: np.ndarray, extra: np.ndarray) -> np.ndarray:
        """The scores of the `extra` items, at most 0; NaN for padding, and for those that are `listed` already."""
        lines = np.arange(len(listed), dtype=np.int64)[:, None] << 32
        is_new = (extra >= 0) & ~np.isin(lines + extra, lines + listed)
        scores = np.where(is_new, np.float32(0), np.float32(np.nan))
        if self.scorer.has_negative_scores:
            found = self.scorer.score_pairs(queries.take(is_new.nonzero()[0]), extra[is_new])
            scores[is_new] = np.fmin(found, 0)
        return scores

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        scores = self.scorer.score_pairs(queries, items)
        if (blank := self._blank(queries)) is not None:
            scores = np.where(blank, self.popular.score_pairs(queries, items), scores)
        return scores

    def explain(self, query: Queries, items: np.ndarray) -> list[Reasons]:
        if self._blank(query) is not None:
            return self.popular.explain(query, items)
        return [
            reasons if self.scorer.lists_all or reasons.score > 0 else reasons._replace(rest="popularity", is_fill=True)
            for reasons in super().explain(query, items)
        ]

    def _sentences(self, queries: Queries, lists: np.ndarray, verbs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        blank, words, scores = self._blank(queries), np.empty(len(verbs), object), np.empty(len(verbs))
        blank = np.zeros(len(lists), bool) if blank is None else blank
        is_popular = blank[(lists >= 0).nonzero()[0]]
        if blank.any():
            main = self.popular.main_reasons(queries.take(blank), lists[blank])
            words[is_popular], scores[is_popular] = main.in_words(verbs[is_popular]), main.scores
        if not blank.all():
            main = self.scorer.main_reasons(queries.take(~blank), lists[~blank])
            is_fill = ~(main.scores > 0) & (not self.scorer.lists_all)
            words[~is_popular] = np.where(is_fill, "popularity", main.in_words(verbs[~is_popular]))
            scores[~is_popular] = main.scores
        return words, scores


class Predictor(Fitted):
    """Explicit feedback. Every rating is evidence, and scores are ratings on the data's scale."""

    @staticmethod
    def require_usable(ratings: Ratings) -> None:
        if not ratings.has_values or ratings.summary.unrated == len(ratings):
            raise InputError('`feedback="explicit"` predicts ratings and this data has none; use `rating_col`')
        if (largest := ratings.matrix.value_stats.largest) > _LARGEST_RATING:
            raise InputError(f"ratings of size {largest:g} are past the limit of 1e30; rescale them")

    @staticmethod
    def as_evidence(ratings: Ratings) -> Ratings:
        sources = {name: Predictor.as_evidence(source) for name, source in ratings.sources.items()}
        return replace(ratings.rated, schema=replace(ratings.schema, scale=Scale()), sources=sources)

    @cached_property
    def _biases(self) -> Biases:
        return Biases(self.histories.matrix)

    def top(self, queries: Queries, n: int) -> Lists:
        indices, scores = super().top(queries, n)
        np.clip(scores, *self.scale, out=scores, where=indices >= 0)  # only now, so the order tells the best apart
        return indices, scores

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self._on_scale(self.scorer.score_pairs(queries, items), queries, items)

    def _on_scale(self, scores: np.ndarray, queries: Queries, items: np.ndarray) -> np.ndarray:
        if (missing := np.isnan(scores)).any():
            scores = np.where(missing, self._biases.score_pairs(queries, items), scores)
        return np.clip(scores, *self.scale)

    def predict(self, rows: np.ndarray, items: np.ndarray, n_jobs: int) -> np.ndarray:
        if (known := rows >= 0).all():
            return self.score_pairs(self.known(rows, n_jobs), items)
        scores = np.empty(len(rows))
        scores[known] = self.score_pairs(self.known(rows[known], n_jobs), items[known])
        strangers, theirs = self.stranger(len(rows) - int(known.sum()), n_jobs), items[~known]
        scores[~known] = self._on_scale(self.scorer.score_strangers(strangers, theirs), strangers, theirs)
        return scores

    def explain(self, query: Queries, items: np.ndarray) -> list[Reasons]:
        found = super().explain(query, items)
        return [reasons._replace(score=float(np.clip(reasons.score, *self.scale))) for reasons in found]

    def _sentences(self, queries: Queries, lists: np.ndarray, verbs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        main = self.scorer.main_reasons(queries, lists)
        scores = np.clip(main.scores, *self.scale)
        return main._replace(scores=scores).in_words(verbs), scores


BY_FEEDBACK: dict[str, type[Fitted]] = {"implicit": Ranker, "explicit": Predictor}


def popularity(like_counts: np.ndarray) -> Constant:
    """Each item scores the number of users who like it."""
    return Constant(like_counts, "popularity")
