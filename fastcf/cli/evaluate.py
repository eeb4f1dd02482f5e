"""`fastcf eval`: compare models on held-out ratings, and print the results as tables or JSON."""

import json
import math
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Option
lazy import pyarrow as pa

from fastcf.cli.messages import note
from fastcf.cli.model_options import (
    ModelNames,
    ModelOptions,
    build_models,
    load_if_saved_model,
    load_sources,
    note_alpha,
)
from fastcf.cli.options import (
    DataOrModel,
    IncludeSeen,
    ReadingOptions,
    RunOptions,
    load_ratings,
    load_ratings_like,
    parse_value,
)
from fastcf.cli.output import check_output, print_table, show_rows
from fastcf.cli.rule_options import ItemRuleOptions
from fastcf.errors import InputError, check_choice, check_int
lazy from fastcf.data.ratings import Ratings
lazy from fastcf.evaluation.evaluate import cutoffs, is_model
lazy from fastcf.evaluation.metrics import KNOWN_PREFIX
lazy from fastcf.evaluation.splits import METHODS, Split, kfold, split
lazy from fastcf.io.side_tables import ListTable, read_lists
lazy from fastcf.io.writing import check_destination
lazy from fastcf.model_selection.compare import Result, compare, is_by_time
lazy from fastcf.model_selection.defaults import usual_names, with_default_model
lazy from fastcf.model_selection.grid import Variant, with_and_without_trend
lazy from fastcf.model_selection.plot import Label, check_plot, describe, plot
lazy from fastcf.model_selection.report import write_report
lazy from fastcf.model_selection.validation import HELD_OUT, choose_split, require_features
lazy from fastcf.models.registry import name_of

_DEFAULT_FOLDS = 5
_DEFAULT_TEST_SIZE = "0.2"
_SPLIT_HELP = (
    "What to test on: random ratings, kfold, each user's last ones, the latest by time, unseen users, new items, or "
    "sessions click by click. By default it suits the data, but with --model or --test-size it is random."
)
_ROWS_PER_BATCH = 1 << 16
_ERROR_COLUMNS = ("rmse", "mae")
_MAIN_COLUMNS = ("ndcg", "hit_rate", "variety", "commonest_share")
_OTHER_COLUMNS = ("precision", "recall", "mean_recall", "map", "mrr", "coverage", "popularity")
_COUNT_NOTES = {
    "repeated_rows": "Left out test pairs that the models also trained on",
    "disliked_rows": "Left out test pairs that are dislikes, and so no hits",
    "unknown_rows": "Test rows whose user or item has no training rating, scored by a fallback",
}
_LIST_NOTES = {
    "users_without_list": "tested users with no list, who score 0",
    "repeated_listed": "repeats within a list, taken out",
    "seen_listed": "listed items that the user has in training, taken out",
    "unknown_listed": "listed items with no training rating, kept",
}


def evaluate(
    modelling: ModelOptions,
    reading: ReadingOptions,
    running: RunOptions,
    item_rules: ItemRuleOptions,
    data: DataOrModel = None,
    names: ModelNames = None,
    method: Annotated[
        str | None,
        Option("--split", metavar="HOW", help=_SPLIT_HELP),
    ] = None,
    test_size: Annotated[
        str | None, Option(metavar="X", help="The share (0.2) or number to hold out; by time, also 14d or a date.")
    ] = None,
    folds: Annotated[int | None, Option(metavar="N", help="Folds for --split kfold; 5 by default.")] = None,
    test: Annotated[str | None, Option(metavar="FILE", help="Train on all of DATA and test on this file.")] = None,
    list_files: Annotated[
        list[str] | None,
        Option("--lists", metavar="FILE", help="Also score these lists, which were made from DATA; repeatable."),
    ] = None,
    n: Annotated[str, Option("-n", metavar="N", help="Items in each list; or several, as 10,20.")] = "10",
    rank: Annotated[bool, Option("--rank", help="Score explicit models by their lists, not their errors.")] = False,
    per_user: Annotated[str | None, Option(metavar="OUT", help="Write each user's scores to this file.")] = None,
    include_seen: IncludeSeen = False,
    all_scores: Annotated[bool, Option("--all-scores", help="Also show precision, recall, coverage and more.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print every score as JSON.")] = False,
    page: Annotated[
        str | None, Option("--report", metavar="HTML", help="Also write a web page that explains the results.")
    ] = None,
    picture: Annotated[str | None, Option("--plot", metavar="PNG", help="Also draw the results.")] = None,
) -> None:
    """Test models on ratings that they have not seen, beside a baseline.

    Examples:
      fastcf eval data/sample.csv
      fastcf eval data/sample.csv --model item-knn -k 10,50 --report report.html
    """
    rules = item_rules.arguments()
    lengths = [check_int("-n", parse_value(text)) for text in n.split(",")]
    cuts = lengths if len(lengths) > 1 else lengths[0]
    list_files = list_files or []
    check_choice("--split", method or "random", (*METHODS, "kfold"))
    if list_files and not (test and data):
        raise InputError("--lists needs the ratings that they were made from as DATA, and others as --test FILE")
    if test and (method not in (None, "sessions") or test_size):
        raise InputError("--test gives the test ratings, so leave out --split and --test-size")
    size_for_other_split = test_size if method == "kfold" else folds
    if size_for_other_split is not None:
        raise InputError("--folds is for --split kfold, and --test-size for the other splits")
    if per_user == "-":
        raise InputError("--per-user needs a file, since the table goes to standard output")
    inputs = [data, test, *reading.files, *modelling.sources().values(), *list_files]
    check_output(per_user, *inputs)
    if page:
        check_choice("report format", Path(page).suffix.lower(), (".html", ".htm"))
        check_destination(page, inputs)
    if picture:
        check_plot(picture)
        check_destination(picture, inputs)

    # Load the training data.
    data_filters = ReadingOptions(min_user_ratings=reading.min_user_ratings, min_item_ratings=reading.min_item_ratings)
    chooses_split = not (names or method or test_size or test)
    may_trend = chooses_split or bool(test)
    only_lists = list_files and not names and modelling.is_default
    if model := load_if_saved_model(data, running, modelling, data_filters, name=names):
        if not test:
            raise InputError("a saved model has seen all its ratings; give others with --test FILE")
        train = model.fitted.ratings
    else:
        if not only_lists:  # a mistake in the options is found before the data is read
            _variants(names, modelling, running, method, may_trend)
        train = load_ratings(data, reading)

    # Split it.
    splits: Iterable[Split]
    if chooses_split:
        held_out = choose_split(train, running.seed)
        note(held_out)
        method, splits = held_out.method, [(held_out.train, held_out.test)]
    elif test:
        splits = [(train, load_ratings_like(test, reading.for_second_file(), train))]
    else:
        splits = _splits(train, method, test_size, folds, running)
    if method == "items":
        require_features(train)
        note("Only the held-out items are ranked, so a model that does not learn from features scores 0.")
    if method == "time":
        note(next(iter(splits))[1].summary.notes[-1])

    # Build the models, and compare them.
    default_index = None
    if model or only_lists:
        variants = [Variant(model, {})] if model else []
    else:
        variants = _variants(names, modelling, running, method, may_trend)
        if modelling.trend is None and method not in ("kfold", "sessions") and is_by_time(*next(iter(splits))):
            variants = with_and_without_trend(variants)
        if chooses_split and modelling.is_default:
            variants, default_index = with_default_model(variants, train)
    results = compare(
        [*(each.model for each in variants), *(_load_lists(file, reading) for file in list_files)],
        splits,
        cuts,
        refit=model is None,
        exclude_seen=not include_seen,
        rank=rank,
        sessions=method == "sessions",
        variety=True,
        intervals=True,
        random_state=running.seed,
        **rules,
        **load_sources(modelling, reading),
    )

    labels = [(name_of(each.model), each.swept) for each in variants] + [(file, {}) for file in list_files]
    labels += [(name_of(added.model), {}) for added in results[len(labels) :]]  # the baseline, if it was not asked for
    _report(results, labels, cutoffs(cuts), as_json, all_scores)
    if default_index is not None:
        choices = results[default_index].model.settings.notes
        note(" ".join([f"`fastcf recommend` uses {labels[default_index][0]}.", *choices]))
    if per_user:
        _write_user_scores(results, labels, per_user)
    if page:
        names = [describe(*label) for label in labels]
        write_report(page, results, names, _describe_test(method, test), default_index)
        note(f"Wrote {page}.")
    if picture:
        plot(results, labels, picture)
        note(f"Drew {picture}.")


def _describe_test(method: str | None, test: str | None) -> str:
    """Return words for what the models were tested on, such as "the latest ratings"."""
    return f"the ratings in {Path(test).name}" if test else HELD_OUT[method or "random"]


def _variants(
    names: list[str] | None, modelling: ModelOptions, running: RunOptions, method: str | None, may_trend: bool
) -> list[Variant]:
    """Build the unfitted models to compare: those in `names`, or else the default set for these options.

    A setting of the trend model, such as `--set half_life=7d`, turns --trend on if the split `method` is "time" or
    `may_trend` is true. --no-trend overrides that.
    """
    names = names or usual_names(modelling.feedback_or(None), modelling.sources(), split=method)
    implies_trend = modelling.has_trend_settings and (may_trend or method == "time")
    return build_models(names, modelling, running, trend=implies_trend if modelling.trend is None else modelling.trend)


def _splits(
    ratings: Ratings, method: str | None, test_size: str | None, folds: int | None, running: RunOptions
) -> Iterable[Split]:
    """Return the (train, test) pairs that --split, --test-size and --folds ask for."""
    if method == "kfold":
        return kfold(ratings, _DEFAULT_FOLDS if folds is None else folds, running.seed)
    return [split(ratings, parse_value(test_size or _DEFAULT_TEST_SIZE), running.seed, method=method or "random")]


def _load_lists(file: str, reading: ReadingOptions) -> ListTable:
    """Read a --lists file, which holds recommendations to be scored alongside the models.

    Another program wrote the file, so the reading options for DATA are tried only if it cannot be read without them.
    """
    try:
        table = read_lists(file)
    except InputError:
        options = reading.for_pair_files()
        if not any(options.values()):
            raise
        table = read_lists(file, **options)
    note(table.summary)
    return table


def _report(results: list[Result], labels: list[Label], cuts: dict[str, int], as_json: bool, all_scores: bool) -> None:
    """Print the scores as JSON, or as a table for each list length in `cuts`. Then print notes on the outcome."""
    names = [describe(*label) for label in labels]
    if as_json:
        rows = [_as_json(result, name) for result, (name, _) in zip(results, labels, strict=True)]
        print(json.dumps(rows, indent=2, default=repr))
    elif "rmse" in results[0].scores:
        _show_tables(results, names, list(_ERROR_COLUMNS), "")
    else:
        for suffix, n in cuts.items():
            shown = [score + suffix for score in _MAIN_COLUMNS + _OTHER_COLUMNS * all_scores]
            _show_tables(results, names, shown, f"Top {n}" if suffix else "")
    sys.stdout.flush()
    _note_winner(results, names, next(iter(cuts.values())))
    _note_counts(results, names)
    note_alpha(results[0].model)


def _write_user_scores(results: list[Result], labels: list[Label], path: str) -> None:
    """Write a row for each model and tested user, and for each fold if there are several."""
    tables = []
    for result, label in zip(results, labels, strict=True):
        table = pa.Table.from_pandas(result.per_user(), preserve_index=False).replace_schema_metadata()
        tables.append(table.add_column(0, "model", pa.repeat(describe(*label), len(table))))
    rows = pa.concat_tables(tables)
    show_rows(rows.to_batches(_ROWS_PER_BATCH), len(rows), path)


def _as_json(result: Result, name: str) -> dict[str, Any]:
    """Return one result as a dict for --json. NaN becomes None, because JSON has no NaN."""
    return {
        "model": name,
        **{score: None if math.isnan(value) else value for score, value in result.scores.items()},
        "seconds": result.seconds,
        "baseline": result.is_baseline,
        "loses_to_baseline": result.loses,
        "best": result.is_best,
        "within_noise": result.within_noise,
        "settings": result.model.settings.get_params() if is_model(result.model) else {},
    }


def _show_tables(results: list[Result], names: list[str], shown: list[str], title: str) -> None:
    """Print the metrics in `shown` for each model. If some users are unknown, add a table for the known users alone."""
    columns: dict[str, list] = {"model": names}
    for score in shown:
        columns[score] = [result.scores[score] for result in results]
        if score == results[0].deciding:
            columns[f"{score} +-"] = [
                (each.scores[f"{score}_high"] - each.scores[f"{score}_low"]) / 2 for each in results
            ]
    if results[0].deciding in shown:
        columns["standing"] = [_compared_with_best(result) for result in results]
    print_table(columns, title)
    users, unknown = results[0].scores["users"], results[0].scores["unknown_users"]
    if 0 < unknown < users:
        known = {score: [result.scores[KNOWN_PREFIX + score] for result in results] for score in shown}
        print_table({"model": names, **known}, f"Known users alone: {users - unknown:,.0f} of {users:,.0f}")


def _compared_with_best(result: Result) -> str:
    """Return how a result compares with the best one: "best", "within noise" or "behind"."""
    if result.is_best:
        return "best"
    return "within noise" if result.within_noise else "behind"


def _note_winner(results: list[Result], names: list[str], n: int) -> None:
    """Print which model is best, whether its lead is significant, and which models lose to the baseline."""

    def names_where(attribute: str) -> str:
        return ", ".join(name for name, result in zip(names, results, strict=True) if getattr(result, attribute))

    deciding = results[0].deciding
    judged = "predicted ratings" if deciding == "rmse" else f"top-{n} lists"
    verdict = f"Best {judged}, by {deciding}: {names_where('is_best')}."
    if close := names_where("within_noise"):
        verdict += f" Its lead over {close} is within noise, so it may be chance."
    elif len(results) > 1:
        verdict += " Its lead is too large to be chance."
    note(verdict)
    if losing := names_where("loses"):
        note(f"These did worse than the baseline ({names_where('is_baseline')}): {losing}.")


def _note_counts(results: list[Result], names: list[str]) -> None:
    """Print how many test rows were left out or had an unknown user or item, and the problems in any --lists file."""
    for count, text in _COUNT_NOTES.items():
        if rows := results[0].scores[count]:
            note(f"{text}: {rows:,.0f}.")
    for name, result in zip(names, results, strict=True):
        for count, text in _LIST_NOTES.items():
            if found := result.scores.get(count):
                note(f"{name}: {text}: {found:,.0f}.")
