"""A fitted model: its settings, data and scorer. It works with positions, and knows nothing of the caller's ids.

`Ranker` serves implicit feedback, and falls back on popular items. `Predictor` serves explicit feedback, and falls back
on means and biases.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.rating_scale import Scale
from fastcf.data.ratings import Ratings
from fastcf.errors import InputError
from fastcf.kernels.jit import frozen
from fastcf.kernels.topk.lists import Lists
from fastcf.models.params import Settings
from fastcf.models.scorers.base import Derived, Scorer
from fastcf.models.scorers.constant import Biases
from fastcf.models.scorers.queries import Queries, as_allowed, per_user
from fastcf.models.scorers.reasons import Reasons
from fastcf.models.serving.candidates import CandidateScores, top_of_candidates
from fastcf.models.serving.fallback import fill_with_popular, popularity
from fastcf.models.update import UpdateHistory
from fastcf.rules.reranking import reranked
from fastcf.runtime import memory

_ONE_VISITOR = Ids(np.zeros(1), noun="user")
_LARGEST_RATING = 1e30  # scores are float32


@dataclass(frozen=True, eq=False)
class Fitted(Derived):
    """Everything that fitting produced. It is immutable, so an update replaces it in one step while threads read it.

    `ratings` is the data as it was given. `histories` is the same data as the scorer sees it (see `as_evidence`).
    """

    settings: Settings
    ratings: Ratings
    histories: Ratings
    scorer: Scorer
    history: UpdateHistory = UpdateHistory()

    @staticmethod
    def require_usable(ratings: Ratings) -> None:
        """Raise InputError if this kind of model (implicit or explicit) can learn nothing from `ratings`."""
        raise NotImplementedError

    @staticmethod
    def as_evidence(ratings: Ratings) -> Ratings:
        """Return the ratings as the scorer should see them. Scorers learn from the `likes` of the result."""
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
        """Copy this model, which holds only some of the users, and give it the whole data's like counts and scale."""
        part = replace(self)
        vars(part).update(like_counts=like_counts, scale=scale)
        return part

    @cached_property
    def listable(self) -> np.ndarray:
        """For each item, 1 if the model can list it and NaN if not."""
        return as_allowed(self.scorer.can_list(self.like_counts))

    @cached_property
    def popular(self) -> Scorer:
        """The scorer for users with no likes, which also fills short lists."""
        return self.scorer.fallback() or popularity(self.like_counts)

    def known(self, rows: np.ndarray, n_jobs: int) -> Queries:
        """Build the scorer's input (histories and allowed items) for the model's own users at the positions `rows`."""
        return Queries(self.histories, frozen(rows, np.uint32), True, self.listable, self.ratings.seen, n_jobs)

    def visitors(self, ratings: Ratings, n_jobs: int) -> Queries:
        """Build the scorer's input for the users in `ratings`, as visitors: people whom the model was not fitted to.

        `ratings` must have the model's items and rating scale.
        """
        rows = frozen(np.arange(len(ratings.users)), np.uint32)
        return Queries(self.as_evidence(ratings), rows, False, self.listable, ratings.seen, n_jobs)

    def visitors_from_events(
        self, users: Ids, rows: np.ndarray, items: np.ndarray, values: np.ndarray, n_jobs: int
    ) -> Queries:
        """Build the scorer's input for new `users`, from (user position, item, value) events in order of time.

        If a user has an item more than once, the last value counts.
        """
        return self.visitors(self.ratings.of_visitors(users, rows, items, values), n_jobs)

    def visitor(self, items: np.ndarray, values: np.ndarray, n_jobs: int) -> Queries:
        """Build the scorer's input for one new user, who gave these `values` to these `items`, oldest first."""
        return self.visitors_from_events(_ONE_VISITOR, np.zeros(len(items), int), items, values, n_jobs)

    def unknown_users(self, count: int, n_jobs: int) -> Queries:
        """Build the scorer's input for `count` unknown users, who have no history."""
        return self.visitor(np.empty(0, int), np.empty(0), n_jobs).take(np.zeros(count, int))

    def top(self, queries: Queries, n: int) -> Lists:
        """Return the n best items of each query, as arrays of positions and scores."""
        if queries.reranking is None:
            return self._by_score(queries, n)

        def pool(places: np.ndarray, size: int, allowed: np.ndarray) -> Lists:
            return self._by_score(queries.take(places)._replace(allowed=allowed), size)

        are_ratings = self.settings.feedback == "explicit"
        return reranked(pool, len(queries.rows), n, queries.allowed, queries.reranking, queries.n_jobs, are_ratings)

    def _by_score(self, queries: Queries, n: int) -> Lists:
        """Return the n items with the highest scores for each query, among those that it may get."""
        memory.require(8 * n * len(queries.rows), "listing so many items", "lower n, or ask for fewer users at a time")
        if queries.candidates is not None:
            return top_of_candidates(queries, queries.candidates, n, self._score_candidates)
        return self.scorer.top(queries, n)

    def _score_candidates(self, queries: Queries, items: np.ndarray) -> CandidateScores:
        return CandidateScores(
            self.scorer.score_pairs(queries, items), np.zeros(len(items), bool), np.zeros(len(items))
        )

    def own_scores(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        """Return a queries x items array of the scorer's own scores, with no fallback. NaN marks a pair to skip."""
        scores = np.array(self.scorer.score(queries, items), np.float32)
        if not self.scorer.lists_all:
            scores[scores <= 0] = np.nan
        scores[self.scorer.history_lengths(queries)[queries.rows] == 0] = np.nan
        if queries.barred.nnz:
            scores[queries.barred.take(queries.rows).binary().to_scipy()[:, items].nonzero()] = np.nan
        return scores

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def predict(self, rows: np.ndarray, items: np.ndarray, n_jobs: int) -> np.ndarray:
        """Return the predicted rating of each pair of positions. Position -1 stands for an unknown id."""
        raise InputError('this model only ranks; to predict, fit it with `feedback="explicit"`')

    def explain(self, query: Queries, items: np.ndarray) -> list[Reasons]:
        found, ids = self.scorer.explain(query, items), self.ratings.items
        for at, known in enumerate(self._resembled(items).tolist()):
            if known >= 0:
                found[at] = found[at]._replace(resembles=(ids[known], ids.take_labels([known])[0]))
        return found

    def _resembled(self, items: np.ndarray) -> np.ndarray:
        """Return, for each of `items` that has no likes, the known item that it most resembles. The others get -1."""
        if (look_alikes := self.scorer.look_alikes()) is None:
            return np.full(items.shape, -1)
        return np.where((items >= 0) & (self.like_counts[items] == 0), look_alikes[items], -1)

    def sentences(self, queries: Queries, lists: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a sentence of reasons for each item in `lists`, and the scores that those reasons add up to.

        `lists` has a row for each query, padded with -1. The sentences have its shape; the scores are flat, with no
        padding.
        """
        likes = queries.ratings.likes.take(queries.rows)
        verbs = np.full(len(lists), "liked", object)
        verbs[likes.entry_rows()[likes.data < self.scale[1]]] = "rated"  # "liked" would say too much
        words, listed = np.full(lists.shape, "", object), lists >= 0
        words[listed], scores = self._sentences(queries, lists, verbs[listed.nonzero()[0]])
        resembled = self._resembled(lists)
        for place in zip(*np.nonzero(resembled >= 0), strict=True):
            why = "" if words[place] == "popularity" else f"; {words[place]}"
            words[place] = f"new, and resembles {self.ratings.items.name(resembled[place])}{why}"
        return words, scores

    def _sentences(self, queries: Queries, lists: np.ndarray, verbs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError


class Ranker(Fitted):
    """A model fitted to implicit feedback.

    A dislike only marks an item as seen, and a user with no likes gets the popular items.
    """

    @staticmethod
    def require_usable(ratings: Ratings) -> None:
        if ratings.summary.dislikes == len(ratings):
            threshold = ratings.scale.dislike_below
            raise InputError(f"every rating is a dislike, below {threshold:g}; change `dislike_below`")

    @per_user
    def _rows_without_likes(self, queries: Queries) -> frozenset[int]:
        return frozenset(np.flatnonzero(self.scorer.history_lengths(queries) == 0).tolist())

    def _lacks_history(self, queries: Queries) -> np.ndarray:
        """Return a boolean for each query: whether it has no likes to rank from, and so gets the popular items."""
        return self.scorer.history_lengths(queries)[queries.rows] == 0

    def _by_score(self, queries: Queries, n: int) -> Lists:
        if queries.candidates is not None:  # `_score_candidates` applies the fallback itself
            return super()._by_score(queries, n)
        # The two tests that every request passes through use Python's sets and lists. For one user, NumPy is slower.
        if self._rows_without_likes(queries).isdisjoint(queries.rows.tolist()):
            indices, scores = super()._by_score(queries, n)
        elif (no_history := self._lacks_history(queries)).all():
            return self.popular.top(queries, n)
        else:
            indices, scores = super()._by_score(queries, n)
            indices[no_history], scores[no_history] = self.popular.top(queries.take(no_history), n)
        if queries.fill and -1 in indices[:, -1].tolist():
            short = indices[:, -1] < 0
            lists = indices[short], scores[short]
            indices[short], scores[short] = fill_with_popular(lists, queries.take(short), self.scorer, self.popular)
        return indices, scores

    def _score_candidates(self, queries: Queries, items: np.ndarray) -> CandidateScores:
        ranked = ~self._lacks_history(queries)
        popularity = self.popular.score_pairs(queries, items).astype(np.float32)
        scores = popularity.copy()
        if ranked.any():
            scores[ranked] = self.scorer.score_pairs(queries.take(ranked), items[ranked])
        is_fill = ranked & ~(scores > (-np.inf if self.scorer.lists_all else 0))
        if not queries.fill:
            scores[is_fill] = np.nan
        else:
            scores[is_fill] = np.fmin(scores[is_fill], 0) if self.scorer.has_negative_scores else 0
        return CandidateScores(scores, is_fill, np.where(is_fill, popularity, 0))

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        scores = self.scorer.score_pairs(queries, items)
        if (no_history := self._lacks_history(queries)).any():
            scores = np.where(no_history, self.popular.score_pairs(queries, items), scores)
        return scores

    def explain(self, query: Queries, items: np.ndarray) -> list[Reasons]:
        if self._lacks_history(query).any():
            return self.popular.explain(query, items)
        return [
            reasons if self.scorer.lists_all or reasons.score > 0 else reasons._replace(rest="popularity", is_fill=True)
            for reasons in super().explain(query, items)
        ]

    def _sentences(self, queries: Queries, lists: np.ndarray, verbs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        words, scores = np.empty(len(verbs), object), np.empty(len(verbs))
        no_history = self._lacks_history(queries)
        is_popular = no_history[(lists >= 0).nonzero()[0]]
        if no_history.any():
            main = self.popular.main_reasons(queries.take(no_history), lists[no_history])
            words[is_popular], scores[is_popular] = main.in_words(verbs[is_popular]), main.scores
        if not no_history.all():
            main = self.scorer.main_reasons(queries.take(~no_history), lists[~no_history])
            is_fill = ~(main.scores > 0) & (not self.scorer.lists_all)
            words[~is_popular] = np.where(is_fill, "popularity", main.in_words(verbs[~is_popular]))
            scores[~is_popular] = main.scores
        return words, scores


class Predictor(Fitted):
    """A model fitted to explicit feedback. It learns from every rating, and its scores are predicted ratings."""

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

    def _by_score(self, queries: Queries, n: int) -> Lists:
        indices, scores = super()._by_score(queries, n)
        np.clip(scores, *self.scale, out=scores, where=indices >= 0)  # after ranking, or many items would tie
        return indices, scores

    def score_pairs(self, queries: Queries, items: np.ndarray) -> np.ndarray:
        return self._on_scale(self.scorer.score_pairs(queries, items), queries, items)

    def _on_scale(self, scores: np.ndarray, queries: Queries, items: np.ndarray) -> np.ndarray:
        """Clip scores to the rating scale. Where a score is NaN, use the mean plus the biases."""
        if (missing := np.isnan(scores)).any():
            scores = np.where(missing, self._biases.score_pairs(queries, items), scores)
        return np.clip(scores, *self.scale)

    def predict(self, rows: np.ndarray, items: np.ndarray, n_jobs: int) -> np.ndarray:
        if (known := rows >= 0).all():
            return self.score_pairs(self.known(rows, n_jobs), items)
        scores = np.empty(len(rows))
        scores[known] = self.score_pairs(self.known(rows[known], n_jobs), items[known])
        their_items = items[~known]
        unknown = self.unknown_users(len(their_items), n_jobs)
        scores[~known] = self._on_scale(self.scorer.score_unknown_users(unknown, their_items), unknown, their_items)
        return scores

    def explain(self, query: Queries, items: np.ndarray) -> list[Reasons]:
        found = super().explain(query, items)
        return [reasons._replace(score=float(np.clip(reasons.score, *self.scale))) for reasons in found]

    def _sentences(self, queries: Queries, lists: np.ndarray, verbs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        main = self.scorer.main_reasons(queries, lists)
        scores = np.clip(main.scores, *self.scale)
        return main._replace(scores=scores).in_words(verbs), scores


BY_FEEDBACK: dict[str, type[Fitted]] = {"implicit": Ranker, "explicit": Predictor}
