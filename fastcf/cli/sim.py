"""`fastcf sim`: the nearest neighbours of users or items."""

from functools import partial
from typing import Annotated, Any

from typer import Option

import fastcf
from fastcf.cli.cluster import Scheduler, dask_client, note_parts_written, open_ratings, output_folder
from fastcf.cli.messages import note
from fastcf.cli.options import Data, Output, ReadingOptions, RunOptions, SetOption, parse_settings
from fastcf.cli.output import note_ambiguous_ids, note_short_lists, show_ranking
from fastcf.cli.rule_options import Filters, check_unknown, rule_option
from fastcf.data.summary import counted
from fastcf.errors import InputError, check_int
lazy from fastcf import neighbors
lazy from fastcf.data.rating_scale import Scale
lazy from fastcf.runtime.blocks import thread_count

_METRIC_HELP = (
    "cosine, cooccurrence, dot, asymmetric_cosine, jaccard, dice, tversky, tfidf, bm25, rp3beta, "
    "centered_cosine; or, over co-rated entries only, pearson, corated_cosine, adjusted_cosine, "
    "pearson_baseline, msd. Left out, it is binary cosine with shrinkage 20."
)


def sim(
    reading: ReadingOptions,
    running: RunOptions,
    filters: Filters,
    data: Data = None,
    metric: Annotated[str | None, Option(metavar="NAME", help=_METRIC_HELP)] = None,
    between: Annotated[str, Option(metavar="users|items", help="What to compare.")] = "users",
    k: Annotated[int, Option("-k", metavar="N", help="Neighbours for each.")] = 10,
    ids: Annotated[
        list[str] | None,
        Option("--for", metavar="ID", help="Only for this user, or item with --between items; repeatable."),
    ] = None,
    min_support: Annotated[
        int | None, Option(metavar="N", help="The fewest ratings a pair must share: 3 if co-rated, else 1.")
    ] = None,
    shrinkage: Annotated[
        float | None, Option(metavar="S", help="Damps pairs that share little: 20 with no metric, 50 if co-rated.")
    ] = None,
    min_score: Annotated[float, Option(metavar="X", help="Keep only scores above this.")] = 0.0,
    binary: Annotated[bool, Option("--binary", help="Count every rating as 1.")] = False,
    unknown: Annotated[
        str, rule_option("error|fallback", "With fallback, unknown ids in --only and --exclude are skipped.")
    ] = "error",
    settings: SetOption = None,
    output: Output = None,
    scheduler: Scheduler = None,
) -> None:
    """List the most similar users, or items, for each one."""
    # Mistakes in the options are found before a long read, not after it.
    check_int("-k", k)
    check_unknown(unknown)
    thread_count(running.jobs)
    options: dict[str, Any] = {"metric": metric, "between": between, "min_support": min_support}
    options |= {"shrinkage": shrinkage, "min_score": min_score, "binary": binary or None}
    metric_settings = parse_settings(settings)
    reserved = {*options, "only", "exclude", "unknown", "rows_are_items", "scale", "self"}
    if taken := sorted(metric_settings.keys() & reserved):
        raise InputError(f"--set is for a metric's own settings, and {taken[0]} is not one; see the options in --help")
    measure_for = partial(neighbors.checked_measure, **options, **metric_settings)
    measure_for(scale=Scale())  # only checks the options; the real scale is known after reading
    folder = output_folder(scheduler, output, data, reading.labels, *filters.files)
    filter_arguments = {name: keys for name, keys in filters.arguments(reading).items() if keys is not None}
    if scheduler and filter_arguments:
        raise InputError("--only and --exclude work on one machine; leave out --scheduler")

    with dask_client(scheduler, running.jobs) as client, open_ratings(client, data, reading) as ratings:
        options |= {"k": k, "ids": ids, "client": client, **metric_settings}
        if folder:
            written = fastcf.write_similarity(ratings, folder, **options)
        else:
            top = neighbors.similarity(ratings, unknown=unknown, n_jobs=running.jobs, **filter_arguments, **options)
    measure = measure_for(scale=ratings.scale)
    if metric is None and not measure.binary:
        note("The values are no ratings or counts, so compared them by plain cosine; --metric chooses another.")
    elif metric is None:
        note(f"Compared by binary cosine with shrinkage {measure.shrinkage:g}; --metric chooses another.")
    if folder:
        return note_parts_written(written, folder)
    if skipped := sum(top.unknown):
        note(f"Skipped {counted(skipped, between[:-1])} that the data does not hold.")
    note_ambiguous_ids(top.candidates, ids, filters.only, filters.exclude)
    show_ranking(top, output, None if scheduler else lambda shown: neighbors.with_support(top, ratings, shown))
    why = _why_short(
        between, len(top.candidates), k, min_support=measure.min_support, min_score=min_score, metric=measure.name
    )
    return note_short_lists(top, k, f"{why}; --only and --exclude also apply" if filter_arguments else why)


def _why_short(between: str, size: int, k: int, min_support: int, min_score: float, metric: str) -> str:
    """Build the text that explains why a list may have fewer than k neighbours.

    `size` is the number of users or items in the data.
    """
    shared = "item" if between == "users" else "user"
    reason = (
        f"a neighbour must share at least {counted(min_support, shared)} (--min-support) "
        f"and score above {min_score:g} (--min-score)"
    )
    if metric == "pearson":
        reason += ", and shared ratings that are all equal have no correlation"
    return f"the data has only {counted(size, between[:-1])}; also, {reason}" if size <= k else reason
