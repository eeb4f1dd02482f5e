"""`fastcf sim`: the nearest neighbours of users or items."""

from typing import Annotated, Any

from typer import Option

from fastcf.cli.loading import load
from fastcf.cli.options import Data, Output, Reading, Running, Settings, parse_settings
from fastcf.cli.output import check_output, note_short_lists, show_ranking
from fastcf.data.summary import counted
from fastcf.errors import InputError, choice, whole

_METRICS = (
    "cosine, cooccurrence, dot, asymmetric_cosine, jaccard, dice, tversky, tfidf, bm25, rp3beta, "
    "centered_cosine; or, over co-rated entries only, pearson, corated_cosine, adjusted_cosine, "
    "pearson_baseline, msd."
)


def sim(
    reading: Reading,
    running: Running,
    data: Data = None,
    metric: Annotated[str, Option(metavar="NAME", help=_METRICS)] = "cosine",
    between: Annotated[str, Option(metavar="users|items", help="What to compare.")] = "users",
    k: Annotated[int, Option("-k", metavar="N", help="Neighbours for each.")] = 10,
    ids: Annotated[
        list[str] | None, Option("--for", metavar="ID", help="Only for this id or label; repeatable.")
    ] = None,
    min_support: Annotated[
        int | None, Option(metavar="N", help="The fewest ratings a pair must share: 3 if co-rated, else 1.")
    ] = None,
    shrinkage: Annotated[
        float | None, Option(metavar="S", help="Damps pairs that share little: 50 if co-rated, else 0.")
    ] = None,
    min_score: Annotated[float, Option(metavar="X", help="Keep only scores above this.")] = 0.0,
    binary: Annotated[bool, Option("--binary", help="Count every rating as 1.")] = False,
    settings: Settings = None,
    output: Output = None,
) -> None:
    """List the most similar users, or items, for each one."""
    from fastcf import neighbors
    from fastcf.kernels.metrics import metric_named

    # Mistakes in the options are found before a long read, not after it.
    corated = metric_named(metric).corated
    choice("--between", between, ("users", "items"))
    whole("-k", k)
    options: dict[str, Any] = {
        "min_support": min_support,
        "shrinkage": shrinkage,
        "min_score": min_score,
        "binary": binary,
    }
    more = parse_settings(settings)
    if taken := sorted(
        more.keys() & {*options, "ratings", "metric", "between", "k", "ids", "n_jobs", "rows_are_items"}
    ):
        raise InputError(f"--set is for a metric's own settings, and {taken[0]} is not one; see the options in --help")
    check_output(output, data, reading.labels)

    ratings = load(data, reading)
    top = neighbors.similarity(ratings, metric, between, k, ids=ids, n_jobs=running.jobs, **options, **more)
    show_ranking(top, output, lambda shown: neighbors.with_support(top, ratings, shown))
    if min_support is None:
        min_support = neighbors.CORATED_SUPPORT if corated else 1
    note_short_lists(top, k, _why_short(between, len(top.candidates), k, min_support, min_score, metric))


def _why_short(between: str, size: int, k: int, min_support: int, min_score: float, metric: str) -> str:
    shared = "item" if between == "users" else "user"
    rule = (
        f"a neighbour must share at least {counted(min_support, shared)} (--min-support) "
        f"and score above {min_score:g} (--min-score)"
    )
    if metric == "pearson":
        rule += ", and shared ratings that are all equal have no correlation"
    return f"the data has only {counted(size, between[:-1])}; also, {rule}" if size <= k else rule
