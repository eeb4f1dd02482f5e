"""Generates synthetic ratings of any size, with the skewed popularity and the shared tastes of real ones.

Items fall into genres, and each user has two favourite genres. A user picks items by popularity, and more often within
those two. A rating depends on the item's quality, the user's strictness and taste, and noise.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from fastcf.data.arrays import texts
from fastcf.data.ids import Ids
from fastcf.data.item_table import AS_CATEGORIES, AS_TEXT, FOR_RULES, ItemTable
from fastcf.data.ratings import Ratings
from fastcf.data.summary import Summary
from fastcf.errors import InputError, check_choice, check_int
from fastcf.kernels.sparse.csr import CSR, MAX_SIDE
from fastcf.runtime import blocks, memory, progress

# For each kind of value, the function that makes it from a user's liking for an item, which runs from about 1 to 5.
VALUES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "stars": lambda liking: np.clip(np.rint(liking), 1, 5),
    "half-stars": lambda liking: np.clip(np.rint(2 * liking) / 2, 0.5, 5),
    "binary": np.ones_like,
    "counts": lambda liking: np.ceil(np.exp(1.8 * (liking - 3))),
    "signed": lambda liking: np.clip(np.rint(3 * (liking - 3.4)), -10, 10),
    "continuous": lambda liking: np.logaddexp(0, liking),
}

# For each genre of the demo, the first words and the second words of its invented titles.
_GENRES = {
    "sci-fi": ("Orbital Quantum Android Martian Stellar Cryo Warp Lunar", "Colony Signal Paradox Fleet Protocol"),
    "horror": ("Haunted Cursed Shrieking Buried Ghastly Undead Creeping Hollow", "Cellar Doll Asylum Crypt Ritual"),
    "romance": (
        "Tender Moonlit Parisian Secret Summer Blushing Devoted Lovelorn",
        "Kiss Letters Wedding Waltz Promise",
    ),
    "western": ("Dusty Outlaw Prairie Lawless Rawhide Sundown Frontier Maverick", "Saloon Sheriff Canyon Ranch Posse"),
    "comedy": ("Clumsy Bonkers Awkward Goofy Accidental Hapless Wacky Muddled", "Uncle Holiday Roommates Picnic Prank"),
    "crime": (
        "Crooked Undercover Stolen Ruthless Framed Silent Dirty Midnight",
        "Heist Alibi Witness Ransom Detective",
    ),
    "fantasy": ("Enchanted Elven Runic Mythic Fabled Crystal Arcane Goblin", "Dragon Throne Wizard Quest Amulet"),
    "nature": ("Arctic Coral Wild Migrating Tropical Tidal Alpine Untamed", "Giants Shores Herds Forests Seasons"),
}
_SEQUELS = 16
_RATINGS_PER_BLOCK = 1 << 20
_HEAVY_SHARE = 0.125  # if a user rates more than this share of the items, sampling without replacement is faster
# The share of a user's picks that are made within the two favourite genres.
_FOCUS = 0.35
_DEMO_FOCUS = 0.7  # higher, so that the demo's neighbours are easy to recognise


def generate(users: int, items: int, ratings: int, values: str = "stars", seed: int = 0) -> Ratings:
    """Generate synthetic ratings, with the skewed popularity and the shared tastes of real ones.

    Parameters
    ----------
    users, items : int
        How many of each. Ids count from 1, and a rare item may end up with no rating.
    ratings : int
        About how many ratings to make.
    values : {"stars", "half-stars", "binary", "counts", "signed", "continuous"}, default "stars"
        The kind of value.
    seed : int, default 0
        The same seed gives the same ratings.

    Returns
    -------
    Ratings
    """
    users, items, ratings = check_int("users", users), check_int("items", items), check_int("ratings", ratings)
    check_choice("values", values, VALUES)
    if ratings > users * items or max(users, items) > MAX_SIDE:
        raise InputError(f"cannot generate {ratings:,} ratings for {users:,} users and {items:,} items")
    memory.require(24 * ratings + 100 * users + 700 * items, "generating these ratings", "ask for fewer")
    rng = np.random.default_rng(check_int("seed", seed, 0))
    matrix, _ = _sample_matrix(
        _TasteModel(users, items, _FOCUS, rng), _ratings_per_user(users, items, ratings, rng), values
    )
    summary = Summary(0, 0, 0, "generated ratings")
    return Ratings(*_ids_from_one(matrix), matrix, has_values=values != "binary", summary=summary)


def demo() -> Ratings:
    """Return the built-in demo data: generated star ratings of invented films, with times, labels and an item table.

    Returns
    -------
    Ratings
        1,000 users and 320 items, the same at every call.
    """
    rng = np.random.default_rng(0)
    titles = [
        rng.permutation([f"{first} {second} ({genre})" for first, second in product(*map(str.split, words))])
        for genre, words in _GENRES.items()
    ]
    by_rank, genres = np.ravel(titles, order="F"), list(_GENRES)
    tastes = _TasteModel(1000, len(by_rank), _DEMO_FOCUS, rng)
    matrix, ranks = _sample_matrix(tastes, 12 + _ratings_per_user(1000, len(by_rank) // 2, 28_000, rng), "stars")
    users, items = _ids_from_one(matrix)
    user_labels = [
        f"{genres[first]} and {genres[second]} fan" for first, second in zip(tastes.first, tastes.second, strict=True)
    ]
    times = rng.integers(1_577_836_800, 1_704_067_200, matrix.nnz)  # 2020 to 2023
    summary = Summary(0, 0, 0, "the built-in demo (generated)")
    users, items = users.with_labels(user_labels), items.with_labels(by_rank[ranks].tolist())
    return Ratings(users, items, matrix, times=times, summary=summary, item_table=_films(by_rank, ranks, rng))


def _films(by_rank: np.ndarray, ranks: np.ndarray, rng: np.random.Generator) -> ItemTable:
    """Return the demo's item table. It ends with sequels of the most popular films, which nobody has rated yet."""
    sequels = [title.replace(" (", " II (") for title in by_rank[:_SEQUELS].tolist()]
    titles = [*by_rank[ranks].tolist(), *sequels]
    years = [*rng.integers(1980, 2020, len(ranks)).tolist(), *_SEQUELS * [2024]]
    columns = {"title": titles, "genre": [title.partition("(")[2][:-1] for title in titles], "year": map(str, years)}
    cells = {name: texts(list(values)) for name, values in columns.items()}
    ids = Ids(np.arange(1, len(titles) + 1), noun="item").with_labels(titles)
    return ItemTable(ids, cells, {}, {"title": AS_TEXT, "genre": AS_CATEGORIES, "year": FOR_RULES})


class _TasteModel:
    """The hidden traits of the users and items, from which ratings are drawn.

    Items are numbered from the most popular, and item r has the genre `r % genres`. `focus` is the share of a user's
    picks that are made within the user's two favourite genres.
    """

    def __init__(self, users: int, items: int, focus: float, rng: np.random.Generator):
        self.rng, self.items, self.genres = rng, items, min(len(_GENRES), items)
        self.shares = np.array([0.65 * focus, 0.35 * focus, 1 - focus])  # first favourite, second, any
        self.first = rng.integers(self.genres, size=users)
        self.second = (self.first + rng.integers(1, max(self.genres, 2), size=users)) % self.genres
        ranks = np.arange(items)
        self.genre = ranks % self.genres
        self.weight = (ranks + 4.0) ** -0.5 * np.exp(-3.6 * ranks / items)  # fitted to MovieLens 1M
        self.weight /= np.bincount(self.genre, self.weight)[self.genre]
        self.quality = 3.85 - 0.5 * focus - 0.9 * (ranks / items) ** 0.5 + rng.normal(0, 0.35, items)
        self.strictness = rng.normal(0, 0.38, users)
        self.user_style = rng.normal(0, 0.5, (users, 2)).astype(np.float32)
        self.item_style = rng.normal(0, 0.6, (items, 2)).astype(np.float32)
        # `pool` has a row for each genre, in which each item repeats in proportion to its weight.
        # A weighted draw is then one look-up at a random place.
        places = (np.arange(size := max(1 << 15, 8 * items)) + 0.5) / size
        self.pool = np.array(
            [
                genre + self.genres * np.searchsorted(np.cumsum(self.weight[genre :: self.genres]), places)
                for genre in range(self.genres)
            ],
            np.int32,
        )

    def chances(self, users: np.ndarray) -> np.ndarray:
        """Return a `users` x items array with the probability that one draw by the user picks the item."""
        first, second = (self.genre == liked[users, None] for liked in (self.first, self.second))
        return self.weight * (self.shares[0] * first + self.shares[1] * second + self.shares[2] / self.genres)

    def draws_for(self, counts: np.ndarray) -> np.ndarray:
        """Return, for each user, how many draws with replacement give `counts[user]` distinct items on average."""
        chances = np.minimum(self.chances(np.zeros(1, int))[0], 1 - 1e-9)
        draws = np.append(0, np.geomspace(1, 2 * self.items, 40))
        distinct = [-np.expm1(count * np.log1p(-chances)).sum() for count in draws]
        return (np.interp(counts, distinct, draws) + self.rng.random(len(counts))).astype(np.int64)

    def draw(self, users: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Draw `draws[i]` items with replacement for `users[i]`. Return the pairs as the arrays (users, items)."""
        rows = np.repeat(users, draws)
        dice = self.rng.random(len(rows), np.float32)
        genres = self.rng.integers(self.genres, size=len(rows))
        genres = np.where(dice < self.shares[:2].sum(), self.second[rows], genres)
        genres = np.where(dice < self.shares[0], self.first[rows], genres)
        return rows, self.pool[genres, self.rng.integers(self.pool.shape[1], size=len(rows))]

    def draw_distinct(self, users: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Draw `counts[i]` items without replacement for `users[i]`. Return the pairs as the arrays (users, items).

        Each item gets an exponential waiting time whose rate is its probability, and the earliest items are taken.
        """
        arrivals = self.rng.standard_exponential((len(users), self.items)) / self.chances(users)
        last = np.sort(arrivals)[np.arange(len(users)), counts - 1]
        rows, items = np.nonzero(arrivals <= last[:, None])
        return users[rows], items

    def liking(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        """Return how much `users[i]` likes `items[i]`, with noise, on a scale of about 1 to 5."""
        genres = self.genre[items]
        taste = 0.9 * (genres == self.first[users]) + 0.6 * (genres == self.second[users])
        style = np.einsum("ij,ij->i", self.user_style.take(users, 0), self.item_style.take(items, 0))
        noise = 0.7 * self.rng.standard_normal(len(users), np.float32)
        return self.quality[items] - self.strictness[users] + taste + style + noise


def _ratings_per_user(users: int, items: int, ratings: int, rng: np.random.Generator) -> np.ndarray:
    """Return each user's number of ratings: a minimum plus a log-normal amount, capped below the number of items."""
    mean = ratings / users
    floor = min(max(0.1 * mean, 1), mean)
    room = min(max(0.7 * items, 1.8 * mean), items) - floor
    appetite = rng.lognormal(0, 1.11, users)
    scale, counts = 1.0, np.zeros(users)
    for _ in range(50):  # adjust `scale` until the counts add up to `ratings`
        counts = floor - room * np.expm1(-scale * appetite / max(room, 1))
        if abs(counts.sum() - ratings) < 1e-4 * ratings + 0.5:
            break
        scale *= min((mean - floor) / max(counts.mean() - floor, 1e-9), 1e3) ** 1.3
    return np.diff(np.rint(np.cumsum(counts)), prepend=0).astype(np.int64).clip(0, items)


def _sample_matrix(tastes: _TasteModel, counts: np.ndarray, values: str) -> tuple[CSR, np.ndarray]:
    """Draw about `counts[u]` ratings for each user u. Return the matrix, and each column's popularity rank."""
    ranks = tastes.rng.permutation(tastes.items)  # real ids say nothing about popularity
    columns = np.argsort(ranks)
    heavy = counts > _HEAVY_SHARE * tastes.items
    draws = np.where(heavy, 0, tastes.draws_for(counts))
    sizes, indices, data = [], [], []
    spans = blocks.cut_every(np.cumsum(np.where(heavy, tastes.items, draws)), _RATINGS_PER_BLOCK)
    for done, (start, stop) in enumerate(spans, 1):
        users = np.arange(start, stop)
        ranked = users[heavy[users]]
        picks = (tastes.draw(users, draws[users]), tastes.draw_distinct(ranked, counts[ranked]))
        keys = np.sort(np.concatenate([rows << 32 | columns[items] for rows, items in picks]))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        rows, cols = keys >> 32, keys.astype(np.int32)
        sizes.append(np.bincount(rows - start, minlength=len(users)))
        indices.append(cols)
        data.append(VALUES[values](tastes.liking(rows, ranks[cols])))
        progress.report("Generating ratings", done, len(spans))
    indptr = np.cumsum(np.concatenate([[0], *sizes]))
    return CSR.trusted(indptr, np.concatenate(indices), np.concatenate(data), (len(counts), tastes.items)), ranks


def _ids_from_one(matrix: CSR) -> tuple[Ids, Ids]:
    """Return the user ids and the item ids for a matrix, each numbered from 1."""
    users, items = (np.arange(1, size + 1) for size in matrix.shape)
    return Ids(users, noun="user"), Ids(items, noun="item")
