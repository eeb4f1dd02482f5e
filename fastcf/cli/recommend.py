"""`fastcf recommend`: the best items for known users, or for a new visitor."""

from typing import Annotated, Any

from typer import Option

from fastcf.cli.messages import note
from fastcf.cli.modelling import Modelling, ModelName, fit_model, saved_model
from fastcf.cli.options import DataOrModel, Output, Reading, Running
from fastcf.cli.output import note_namesakes, note_short_lists, on_terminal, show_ranking
from fastcf.cli.scheduler import Scheduler, client_of, note_parts, output_folder
from fastcf.errors import InputError, check_int


def _ids(flag: str, metavar: str, text: str) -> Any:
    return Option(flag, metavar=metavar, help=f"{text}; repeatable.")


def recommend(
    modelling: Modelling,
    reading: Reading,
    running: Running,
    data: DataOrModel = None,
    name: ModelName = None,
    users: Annotated[list[str] | None, _ids("--user", "ID", "Only for this user")] = None,
    liked: Annotated[list[str] | None, _ids("--liked", "ITEM", "For a new visitor who liked this id or label")] = None,
    n: Annotated[int, Option("-n", metavar="N", help="Items in each list.")] = 10,
    explain: Annotated[bool, Option("--explain", help="Add the main reasons for each item.")] = False,
    only: Annotated[list[str] | None, _ids("--only", "ITEM", "Choose among these items")] = None,
    exclude: Annotated[list[str] | None, _ids("--exclude", "ITEM", "Never list this item")] = None,
    include_seen: Annotated[bool, Option("--include-seen", help="Also list items the user has.")] = False,
    no_fill: Annotated[bool, Option("--no-fill", help="Leave a short list short.")] = False,
    output: Output = None,
    scheduler: Scheduler = None,
) -> None:
    """List the best items for every user, some users, or a new visitor. The default model is ease."""
    check_int("-n", n)
    if users and liked:
        raise InputError("--user is for known users and --liked for a new visitor; give one or the other")
    folder = output_folder(scheduler, output, data, reading.labels, modelling.source)
    if scheduler and (liked or explain):
        raise InputError("--scheduler is for batches of known users; leave it out with --liked or --explain")
    filters: dict[str, Any] = {"exclude_seen": not include_seen, "only": only or None, "exclude": exclude or None}
    filters["fill"] = not no_fill
    with client_of(scheduler, running.jobs) as client:
        model = saved_model(data, running, name, modelling, reading) or fit_model(
            data, name, reading, modelling, running
        )
        note_namesakes(model.users, users)
        note_namesakes(model.items, liked, only, exclude)
        if liked:
            note(f"For a visitor who liked: {'; '.join(map(model.items.name, model.items.locate(liked).tolist()))}")
        batch: dict[str, Any] = {"users": users or None, "n": n, "client": client, **filters}
        if folder:
            return note_parts(model.write_recommendations(folder, **batch), folder)
        top = model.recommend_new(liked, n, **filters) if liked else model.recommend(**batch)
    if explain and on_terminal(output):  # only the lists that fit the screen need their reasons
        show_ranking(top, output, lambda shown: model.with_reasons(top.lists(0, shown), liked or None))
    else:
        show_ranking(model.with_reasons(top, liked or None) if explain else top, output)
    return note_short_lists(top, n, "the model has a score for no other item that may be listed")
