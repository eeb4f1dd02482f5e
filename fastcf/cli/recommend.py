"""`fastcf recommend`: the best items for known users, or for new visitors."""

from typing import Annotated, Any

from typer import Option

from fastcf.cli.cluster import (
    Scheduler,
    dask_client,
    model_for_workers,
    note_parts_written,
    open_ratings,
    output_folder,
    workers_read_data,
)
from fastcf.cli.messages import note
from fastcf.cli.model_options import ModelName, ModelOptions, fit_model, load_if_saved_model
from fastcf.cli.options import DataOrModel, Output, ReadingOptions, RunOptions
from fastcf.cli.output import check_output, note_ambiguous_ids, note_short_lists, on_terminal, show_ranking
from fastcf.cli.rule_options import (
    Filters,
    ItemRuleOptions,
    UserRules,
    check_unknown,
    collect_ids,
    note_unknown,
    read_optional_table,
    require_files,
)
from fastcf.errors import InputError, check_int
lazy from fastcf.distributed.recommend import lists_from_parts
lazy from fastcf.io.side_tables import read_histories

_WHY_SHORT = "the model has a score for no other item that may be listed"


def _id_option(flag: str, metavar: str, text: str) -> Any:
    """Declare an option that takes one id and may be repeated."""
    return Option(flag, metavar=metavar, help=f"{text}; repeatable.")


def recommend(
    modelling: ModelOptions,
    reading: ReadingOptions,
    running: RunOptions,
    filters: Filters,
    item_rules: ItemRuleOptions,
    rules: UserRules,
    data: DataOrModel = None,
    name: ModelName = None,
    users: Annotated[list[str] | None, _id_option("--user", "ID", "Only for this user")] = None,
    user_file: Annotated[str | None, Option(metavar="FILE", help="Only for these users, one to a line.")] = None,
    liked: Annotated[
        list[str] | None, _id_option("--liked", "ITEM", "For a new visitor who liked this id or label")
    ] = None,
    visitors: Annotated[
        str | None, Option(metavar="FILE", help="For each new visitor in this table of users and their items.")
    ] = None,
    for_items: Annotated[
        list[str] | None, _id_option("--for-item", "ITEM", "List the users for this item, such as whom to mail")
    ] = None,
    n: Annotated[int, Option("-n", metavar="N", help="Items in each list.")] = 10,
    explain: Annotated[bool, Option("--explain", help="Add the main reasons for each item.")] = False,
    include_seen: Annotated[bool, Option("--include-seen", help="Also list items the user has.")] = False,
    no_fill: Annotated[bool, Option("--no-fill", help="Do not fill a short list with popular items.")] = False,
    output: Output = None,
    scheduler: Scheduler = None,
) -> None:
    """List the best items for every user, for some users, or for new visitors.

    Examples:
      fastcf recommend data/sample.csv --items data/items.csv --user 23 --explain
      fastcf recommend shop.npz --diversity 0.4 -o lists.csv
    """
    check_int("-n", n)
    shaping = item_rules.arguments()
    if for_items:
        if explain:
            raise InputError("--for-item gives no reasons; leave out --explain")
        others = users, user_file, liked, visitors, scheduler, shaping, *vars(filters).values(), *rules.files
        if any(others):
            raise InputError(
                "--for-item chooses among all users on one machine; leave out --user, any rules and the like"
            )
        check_output(output, data, *reading.files, *modelling.sources().values())
        model = load_if_saved_model(data, running, modelling, reading, name=name)
        model = model or fit_model(data, name, reading, modelling, running)
        top = model.recommend_users(for_items, n, exclude_seen=not include_seen, unknown=rules.unknown)
        note_ambiguous_ids(model.items, for_items)
        note_unknown(top.unknown)
        show_ranking(top, output)
        return note_short_lists(top, n, "the model has a score for no other user")
    if sum(map(bool, (users or user_file, liked, visitors))) > 1:
        raise InputError("--user is for known users, --liked for a new visitor and --visitors for many; give only one")
    if liked and any(rules.files):
        raise InputError("--liked gives no user to look for in a file of pairs; use --only, --exclude or --visitors")
    files = user_file, visitors, *filters.files, *rules.files
    folder = output_folder(scheduler, output, data, *reading.files, *modelling.sources().values(), *files)
    if scheduler and (liked or visitors or explain):
        raise InputError(
            "--scheduler is for batches of known users; leave it out with --liked, --visitors or --explain"
        )
    user_ids = collect_ids(users, user_file, reading)
    require_files(*files)
    check_unknown(rules.unknown)
    options: dict[str, Any] = {"n": n, "exclude_seen": not include_seen, "fill": not no_fill, **shaping}
    if workers_read_data(scheduler, data):
        unfitted = model_for_workers(name, modelling, running)
        options |= rules.arguments(filters, reading, None)
        with dask_client(scheduler, running.jobs) as client:
            with open_ratings(client, data, reading) as parts:
                lists, unknown = lists_from_parts(parts, unfitted, client, user_ids, **options)
            note_ambiguous_ids(lists.queries, users)
            note_ambiguous_ids(lists.candidates, filters.only, filters.exclude)
            note_unknown(unknown)
            if folder:
                return note_parts_written(lists.write(folder), folder)
            top = lists.gather()
        show_ranking(top, output)
        return note_short_lists(top, n, _WHY_SHORT)
    # A saved model refuses reading options, except for those that describe one of the other input files.
    file_options = reading.for_visitor_file() if visitors else reading.for_pair_files() if any(files) else {}
    with dask_client(scheduler, running.jobs) as client:
        model = load_if_saved_model(data, running, modelling, reading.without(file_options), name=name)
        model = model or fit_model(data, name, reading, modelling, running)
        schema = model.fitted.ratings.schema
        histories = liked or read_optional_table(read_histories, visitors, schema, reading.for_visitor_file())
        options |= rules.arguments(filters, reading, schema)
        note_ambiguous_ids(model.users, users)
        note_ambiguous_ids(model.items, liked, filters.only, filters.exclude)
        if folder:
            return note_parts_written(
                model.write_recommendations(folder, client=client, users=user_ids, **options), folder
            )
        if histories is None:
            top = model.recommend(user_ids, client=client, **options)
        else:
            top = model.recommend_new(histories, **options)
    known = [model.items.name(model.items.locate(key).item()) for key in liked or () if model.items.can_locate(key)]
    if known:
        note(f"For a visitor who liked: {'; '.join(known)}")
    note_unknown(top.unknown)
    if explain and on_terminal(output):  # only the lists that fit the screen need their reasons
        show_ranking(top, output, lambda shown: model.with_reasons(top.lists(0, shown), histories))
    else:
        show_ranking(model.with_reasons(top, histories) if explain else top, output)
    return note_short_lists(top, n, _WHY_SHORT)
