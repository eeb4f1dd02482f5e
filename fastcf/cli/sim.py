"""`fastcf sim`: the nearest neighbours of users or items, by a metric or by a model."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

from typer import Argument, Option

import fastcf
from fastcf.cli.cluster import Scheduler, dask_client, note_parts_written, open_ratings, output_folder
from fastcf.cli.messages import note
from fastcf.cli.model_options import ModelOptions, fit_model, load_if_saved_model
from fastcf.cli.options import Output, ReadingOptions, RunOptions, SetOption, flag_of, parse_settings
from fastcf.cli.output import check_output, note_ambiguous_ids, note_short_lists, show_ranking
from fastcf.cli.rule_options import Filters, ItemRuleOptions, check_unknown, note_unknown, rule_option
from fastcf.data.summary import counted
from fastcf.errors import InputError, check_choice, check_int
lazy from fastcf import neighbors
lazy from fastcf.data.ids import Ids
lazy from fastcf.data.ranking import Ranking
lazy from fastcf.data.rating_scale import Scale
lazy from fastcf.data.ratings import Ratings
lazy from fastcf.io import archive
lazy from fastcf.io.items import read_items
lazy from fastcf.io.vectors import is_array_source, read_array
lazy from fastcf.kernels.similarity.metrics import Measure
lazy from fastcf.kernels.sparse.biases import aggregator_of

_METRIC_HELP = (
    "cosine, lift, confidence, cooccurrence, dot, asymmetric_cosine, jaccard, dice, tversky, tfidf, bm25, rp3beta, "
    "centered_cosine; or, over co-rated entries only, pearson, corated_cosine, adjusted_cosine, "
    "pearson_baseline, msd. Left out, it is binary cosine with shrinkage 20."
)
_DATA_HELP = "Ratings, a .npy file of vectors, or a model that fit saved. Left out, it is the built-in demo."
_RESERVED_SETTINGS = {"only", "exclude", "unknown", "where", "max_per", "diversity", "rows_are_items", "scale", "self"}


def sim(
    reading: ReadingOptions,
    running: RunOptions,
    filters: Filters,
    item_rules: ItemRuleOptions,
    data: Annotated[str | None, Argument(metavar="DATA|MODEL", show_default=False, help=_DATA_HELP)] = None,
    metric: Annotated[str | None, Option(metavar="NAME", help=_METRIC_HELP)] = None,
    name: Annotated[
        str | None, Option("--model", metavar="NAME", help="Fit this model, such as ease, and list its similar items.")
    ] = None,
    between: Annotated[
        str | None,
        Option(
            metavar="users|items", help="What to compare: users by default, but items for lift, confidence or a model."
        ),
    ] = None,
    k: Annotated[int, Option("-k", metavar="N", help="Neighbours for each.")] = 10,
    ids: Annotated[
        list[str] | None,
        Option("--for", metavar="ID", help="Only for this user, or item with --between items; repeatable."),
    ] = None,
    min_support: Annotated[
        int | None,
        Option(
            metavar="N", help="The fewest ratings a pair must share: 3 if co-rated, from the data for lift, else 1."
        ),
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
    """List the most similar users, or items, for each one.

    Examples:
      fastcf sim data/sample.csv --between items --labels title --for "Enchanted Quest"
      fastcf sim data/sample.csv --metric pearson -k 20 -o similar_users.csv
    """
    # Mistakes in the options are found before a long read, not after it.
    check_int("-k", k)
    check_unknown(unknown)
    rules = {name: value for name, value in filters.arguments(reading).items() if value is not None}
    rules |= item_rules.arguments()
    options: dict[str, Any] = {"metric": metric, "min_support": min_support, "shrinkage": shrinkage}
    options |= {"min_score": min_score, "binary": binary or None}

    if name or (data is not None and archive.is_model(data)):
        for option, value in (options | {"scheduler": scheduler}).items():
            if value:
                raise InputError(f"{flag_of(option)} does not apply to a model's similar items; leave it out")
        check_choice("--between for a model:", between or "items", ["items"])
        check_output(output, data, *reading.files, *filters.files)
        modelling = ModelOptions(settings=settings)
        model = load_if_saved_model(data, running, modelling, reading, name=name)
        top = (model or fit_model(data, name, reading, modelling, running)).similar_items(
            ids, k, unknown=unknown, **rules
        )
        note_ambiguous_ids(top.candidates, ids, filters.only, filters.exclude)
        note_unknown(top.unknown)
        show_ranking(top, output)
        return note_short_lists(top, k, "the model links the item to no other that may be listed")

    if "new_items" in rules:
        raise InputError("--new-items needs a model, such as --model ease, since a metric compares only ratings")
    metric_settings = parse_settings(settings)
    if taken := sorted(metric_settings.keys() & {*options, "between", *_RESERVED_SETTINGS}):
        raise InputError(f"--set is for a metric's own settings, and {taken[0]} is not one; see the options in --help")
    options |= {"between": between, **metric_settings}
    measure_for = partial(neighbors.checked_measure, **options)
    measure = measure_for(scale=Scale())  # the real scale is known after reading
    folder = output_folder(scheduler, output, data, *reading.files, *filters.files)
    if scheduler and (rules or is_array_source(data)):
        raise InputError("--only, --exclude, the other rules and .npy files work on one machine; leave out --scheduler")
    request: dict[str, Any] = rules | {"k": k, "ids": ids, "unknown": unknown, "n_jobs": running.jobs}

    if data is not None and is_array_source(data):
        top = _of_array(
            data, reading, lambda array: neighbors.similarity(array, **request, **options), measure.rows_are_items
        )
        show_ranking(top, output)
        return note_short_lists(top, k, f"a neighbour must score above {min_score:g} (--min-score)")

    with dask_client(scheduler, running.jobs) as client, open_ratings(client, data, reading) as ratings:
        if measure.chooses_support and isinstance(ratings, Ratings):
            aggregate = aggregator_of(neighbors.oriented(ratings.matrix, measure.rows_are_items))
            options["min_support"] = neighbors.with_chosen_support(measure, aggregate).min_support
            note(f"A pair must share {options['min_support']:,} baskets, since fewer could be chance (--min-support).")
        if folder:
            written = fastcf.write_similarity(ratings, folder, client=client, k=k, ids=ids, **options)
        else:
            top = neighbors.similarity(ratings, client=client, **request, **options)
    measure = neighbors.checked_measure(scale=ratings.scale, **options)
    if metric is None and not measure.binary:
        note("The values are no ratings or counts, so compared them by plain cosine; --metric chooses another.")
    elif metric is None:
        note(f"Compared by binary cosine with shrinkage {measure.shrinkage:g}; --metric chooses another.")
    if folder:
        return note_parts_written(written, folder)
    noun = top.candidates.noun
    if skipped := sum(top.unknown):
        note(f"Skipped {counted(skipped, noun)} that the data does not hold.")
    note_ambiguous_ids(top.candidates, ids, filters.only, filters.exclude)
    show_ranking(top, output, None if scheduler else lambda shown: neighbors.with_support(top, ratings, shown))
    why = _why_short(noun, len(top.candidates), k, measure, min_score)
    return note_short_lists(top, k, f"{why}; rules such as --only and --exclude also apply" if rules else why)


def _of_array(path: str, reading: ReadingOptions, find: Callable[[Any], Ranking], by_column: bool) -> Ranking:
    """Compare the rows of a .npy file, or its columns. Their ids are their positions, which --labels can name."""
    for option in reading.without(["labels", "labels_encoding"]).given():
        raise InputError(f"{flag_of(option)} does not apply to a .npy file")
    array = read_array(path)
    compared = f"its {array.shape[1]:,} columns; leave out --between to compare its rows" if by_column else "its rows"
    note(f"{path}: {counted(len(array), 'vector')} of length {array.shape[1]:,}. Compared {compared}.")
    top = find(array)
    noun = "column" if by_column else "row"
    top.queries = top.candidates = Ids(top.candidates.values, noun=noun)
    top.names = noun, top.names[1]
    if reading.labels:
        named = read_items(reading.labels, encoding=reading.labels_encoding).ids
        top.queries = top.candidates = top.candidates.with_labels_from(named)
    return top


def _why_short(noun: str, size: int, k: int, measure: Measure, min_score: float) -> str:
    """Return the reasons that a list can have fewer than k neighbours. `size` is the number of users or items."""
    shared = "item" if noun == "user" else "user"
    least = (
        f"more {shared}s than chance would give"
        if measure.chooses_support
        else f"at least {counted(measure.min_support, shared)}"
    )
    reason = f"a neighbour must share {least} (--min-support) and score above {min_score:g} (--min-score)"
    if measure.name == "pearson":
        reason += ", and shared ratings that are all equal have no correlation"
    return f"the data has only {counted(size, noun)}; also, {reason}" if size <= k else reason
