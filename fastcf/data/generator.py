"""Generated ratings of any size, with the skew and the taste structure of real ones.

Items fall into genres and each user has two favourites. A user picks items by popularity, mostly
within those two, and rates them by quality, personal strictness and taste.
"""

from collections.abc import Callable
from itertools import product

import numpy as np

from fastcf.data.ids import Ids
from fastcf.data.ratings import Ratings
from fastcf.data.summary import Summary
from fastcf.errors import InputError, check_choice, check_int
from fastcf.kernels.sparse.csr import CSR, MAX_SIDE
from fastcf.runtime import blocks, memory, progress

# From a liking, on a scale of about 1 to 5, to each kind of value.
VALUES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "stars": lambda liking: np.clip(np.rint(liking), 1, 5),
    "half-stars": lambda liking: np.clip(np.rint(2 * liking) / 2, 0.5, 5),
    "binary": np.ones_like,
    "counts": lambda liking: np.ceil(np.exp(1.8 * (liking - 3))),
    "signed": lambda liking: np.clip(np.rint(3 * (liking - 3.4)), -10, 10),
    "continuous": lambda liking: np.logaddexp(0, liking),
}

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
_BLOCK = 1 << 20  # ratings made at a time
_HEAVY = 0.125  # for a user with this share of the items, ranking them all beats drawing and redrawing


class _World:
    """The items, most popular first, and the users' tastes. Item r is of genre r modulo `genres`."""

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
        # A row per genre, in which each item fills places in step with its weight: a draw is one look-up.
        places = (np.arange(size := max(1 << 15, 8 * items)) + 0.5) / size
        self.pool = np.array(
            [
                genre + self.genres * np.searchsorted(np.cumsum(self.weight[genre :: self.genres]), places)
                for genre in range(self.genres)
            ],
            np.int32,
        )

    def chances(self, users: np.ndarray) -> np.ndarray:
        """For each of `users`, every item's chance in one draw."""
        first, second = (self.genre == liked[users, None] for liked in (self.first, self.second))
        return self.weight * (self.shares[0] * first + self.shares[1] * second + self.shares[2] / self.genres)

    def draws_for(self, counts: np.ndarray) -> np.ndarray:
        """How many draws yield `counts` distinct items, on average."""
        chances = np.minimum(self.chances(np.zeros(1, int))[0], 1 - 1e-9)
        draws = np.append(0, np.geomspace(1, 2 * self.items, 40))
        distinct = [-np.expm1(count * np.log1p(-chances)).sum() for count in draws]
        return (np.interp(counts, distinct, draws) + self.rng.random(len(counts))).astype(np.int64)

    def draw(self, users: np.ndarray, draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (users, items) of draws with repeats."""
        rows = np.repeat(users, draws)
        dice = self.rng.random(len(rows), np.float32)
        genres = self.rng.integers(self.genres, size=len(rows))
        genres = np.where(dice < self.shares[:2].sum(), self.second[rows], genres)
        genres = np.where(dice < self.shares[0], self.first[rows], genres)
        return rows, self.pool[genres, self.rng.integers(self.pool.shape[1], size=len(rows))]

    def rank(self, users: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The (users, items) of draws without repeats: the first to arrive in an exponential race."""
        arrivals = self.rng.standard_exponential((len(users), self.items)) / self.chances(users)
        last = np.sort(arrivals)[np.arange(len(users)), counts - 1]
        rows, items = np.nonzero(arrivals <= last[:, None])
        return users[rows], items

    def liking(self, users: np.ndarray, items: np.ndarray) -> np.ndarray:
        genres = self.genre[items]
        taste = 0.9 * (genres == self.first[users]) + 0.6 * (genres == self.second[users])
        style = np.einsum("ij,ij->i", self.user_style.take(users, 0), self.item_style.take(items, 0))
        noise = 0.7 * self.rng.standard_normal(len(users), np.float32)
        return self.quality[items] - self.strictness[users] + taste + style + noise


def _activity(users: int, items: int, ratings: int, rng: np.random.Generator) -> np.ndarray:
    """Each user's number of ratings: a floor plus a log-normal tail that bends below the item count."""
    mean = ratings / users
    floor = min(max(0.1 * mean, 1), mean)
    room = min(max(0.7 * items, 1.8 * mean), items) - floor
    appetite = rng.lognormal(0, 1.11, users)
    scale, counts = 1.0, np.zeros(users)
    for _ in range(50):
        counts = floor - room * np.expm1(-scale * appetite / max(room, 1))
        if abs(counts.sum() - ratings) < 1e-4 * ratings + 0.5:
            break
        scale *= min((mean - floor) / max(counts.mean() - floor, 1e-9), 1e3) ** 1.3
    return np.diff(np.rint(np.cumsum(counts)), prepend=0).astype(np.int64).clip(0, items)


def _ratings(world: _World, counts: np.ndarray, values: str) -> tuple[CSR, np.ndarray]:
    """The matrix, and the rank of popularity of each of its columns."""
    ranks = world.rng.permutation(world.items)  # real ids say nothing about popularity
    columns = np.argsort(ranks)
    heavy = counts > _HEAVY * world.items
    draws = np.where(heavy, 0, world.draws_for(counts))
    sizes, indices, data = [], [], []
    spans = blocks.cut_every(np.cumsum(np.where(heavy, world.items, draws)), _BLOCK)
    for done, (start, stop) in enumerate(spans, 1):
        users = np.arange(start, stop)
        ranked = users[heavy[users]]
        picks = (world.draw(users, draws[users]), world.rank(ranked, counts[ranked]))
        keys = np.sort(np.concatenate([rows << 32 | columns[items] for rows, items in picks]))
        keys = keys[np.diff(keys, prepend=-1) > 0]
        rows, cols = keys >> 32, keys.astype(np.int32)
        sizes.append(np.bincount(rows - start, minlength=len(users)))
        indices.append(cols)
        data.append(VALUES[values](world.liking(rows, ranks[cols])))
        progress.report("Generating ratings", done, len(spans))
    indptr = np.cumsum(np.concatenate([[0], *sizes]))
    return CSR.trusted(indptr, np.concatenate(indices), np.concatenate(data), (len(counts), world.items)), ranks


def _numbered(matrix: CSR) -> tuple[Ids, Ids]:
    users, items = (np.arange(1, size + 1) for size in matrix.shape)
    return Ids(users, noun="user"), Ids(items, noun="item")


def generate(users: int, items: int, ratings: int, values: str = "stars", seed: int = 0) -> Ratings:
    """Generated ratings, with the skew and the tastes of real ones.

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
    matrix, _ = _ratings(_World(users, items, 0.35, rng), _activity(users, items, ratings, rng), values)
    summary = Summary(0, 0, 0, "generated ratings")
    return Ratings(*_numbered(matrix), matrix, None, values != "binary", summary)


def demo() -> Ratings:
    """The built-in demo: generated star ratings of invented films, with times and labels.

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
    world = _World(1000, len(by_rank), 0.7, rng)
    matrix, ranks = _ratings(world, 12 + _activity(1000, len(by_rank) // 2, 28_000, rng), "stars")
    users, items = _numbered(matrix)
    fans = [
        f"{genres[first]} and {genres[second]} fan" for first, second in zip(world.first, world.second, strict=True)
    ]
    times = rng.integers(1_577_836_800, 1_704_067_200, matrix.nnz)  # 2020 to 2023
    summary = Summary(0, 0, 0, "the built-in demo (generated)")
    return Ratings(users.with_labels(fans), items.with_labels(by_rank[ranks].tolist()), matrix, times, True, summary)
