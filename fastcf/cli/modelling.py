"""The model options, and getting from them to a fitted model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fastcf.cli.loading import load
from fastcf.cli.messages import note
from fastcf.cli.options import Reading, Running, Settings, parse_settings, parse_value
from fastcf.errors import InputError, check_choice

if TYPE_CHECKING:
    from fastcf.models.base import Recommender
    from fastcf.models.variants import Variant

MODEL_NAMES = (
    "ease, item-knn, user-knn, als, next-item, trending, popular, bias; or, with --source, cmf, ust, rmgm or cst."
)
_TAKEN_BY = {"source": "cmf, ust, rmgm or cst", "item_source": "cst"}
ModelName = Annotated[str | None, Option("--model", metavar="NAME", help=MODEL_NAMES, rich_help_panel="Model")]
ModelNames = Annotated[
    list[str] | None, Option("--model", metavar="NAME", help=f"Repeatable: {MODEL_NAMES}", rich_help_panel="Model")
]


def _option(*names: str, metavar: str, text: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel="Model")


@dataclass(frozen=True)
class Modelling:
    feedback: Annotated[
        str | None, _option(metavar="implicit|explicit", text="Rank from who had what, or predict rating values.")
    ] = None
    metric: Annotated[str | None, _option(metavar="NAME", text="A kNN model's similarity; see sim --help.")] = None
    k: Annotated[
        str | None, _option("-k", metavar="N", text="The neighbours of a kNN model or ease; -n is a list's length.")
    ] = None
    source: Annotated[
        str | None, _option(metavar="FILE", text="Another domain to learn from too: the same users', but for rmgm.")
    ] = None
    item_source: Annotated[
        str | None, _option(metavar="FILE", text="Other users' ratings of the same items, for cst to learn from too.")
    ] = None
    trend: Annotated[
        bool | None,
        _option(
            "--trend/--no-trend", metavar="", text="Bring a ranking model up to date; by default, if none is named."
        ),
    ] = None
    settings: Settings = None

    def given(self) -> dict[str, str]:
        """The models' arguments, as typed."""
        flags = [f"{name}={text}" for name in ("k", "metric") if (text := getattr(self, name)) is not None]
        return parse_settings([*flags, *(self.settings or ())], str)

    def sources(self) -> dict[str, str]:
        """The files of the other domains, by the names that `fit` has for them."""
        return {name: file for name in _TAKEN_BY if (file := getattr(self, name))}

    @property
    def predicts(self) -> bool:
        return "explicit" in (self.feedback, self.given().get("feedback"))

    def default_model(self, feedback: str | None) -> str:
        """The model to use when none is named, for a command that needs `feedback`."""
        from fastcf.models.knn import ItemKNN

        if self.item_source:
            return "cst"
        if self.source:
            return "cmf"
        if feedback == "explicit":
            return "als"
        of_knn = ItemKNN().get_params().keys() - {"feedback", "n_jobs"}
        return "item-knn" if self.predicts or of_knn & self.given().keys() else "ease"

    def default_models(self) -> list[str]:
        """The models to compare when none is named."""
        if self.item_source:
            return ["cst", *(["cmf"] if self.source else []), "als"]
        if self.source:
            return ["cmf", "als"]
        return [*([] if self.predicts else ["ease"]), "item-knn", "user-knn", "als"]


def chosen(
    names: Sequence[str], modelling: Modelling, running: Running, feedback: str | None = None, trend: bool = False
) -> list[Variant]:
    """The models that the options ask for. A command may set the `feedback` that it needs."""
    from fastcf.models.catalog import MODELS
    from fastcf.models.variants import variants, with_trend

    kinds = [MODELS[check_choice("model", name, MODELS)] for name in names]
    _check_sources(dict(zip(names, kinds, strict=True)), modelling.sources().keys())
    lists = {name: [_value(name, text) for text in texts.split(",")] for name, texts in modelling.given().items()}
    # A model that does only one of the two jobs decides it for all.
    only = next((feedback for kind in kinds if len(kind.defaults) == 1 for feedback in kind.defaults), "implicit")
    feedback = modelling.feedback or feedback or only
    half_lives = lists.pop("half_life", [None]) if "trending" not in names else lists.get("half_life", [None])
    plain = variants(names, lists, feedback=feedback, n_jobs=running.jobs, random_state=running.seed)
    if not trend:
        if half_lives != [None] and "trending" not in names:
            raise InputError("half_life has no effect without a trend; give --trend")
        return plain
    return [trended for each in plain for trended in with_trend(each, half_lives)]


def _check_sources(kinds: Mapping[str, type[Recommender]], given: Set[str]) -> None:
    for source in given:
        if not any(source in kind.source_names for kind in kinds.values()):
            raise InputError(f"{next(iter(kinds))} cannot learn from `{source}`; use --model {_TAKEN_BY[source]}")
    for name, kind in kinds.items():
        if kind.source_names and given.isdisjoint(kind.source_names):
            flags = " or ".join(f"`{source}` FILE" for source in kind.source_names)
            raise InputError(f"{name} learns from a second domain; give its ratings with {flags}")


def only_model(variants: Sequence[Variant]) -> Recommender:
    first, *others = variants
    if others:
        raise InputError(f"give one value for {next(iter(first.swept))}; only `fastcf eval` takes a list")
    return first.model


def _value(name: str, text: str) -> Any:
    """`none` is a choice of its own for `center` and `discount`, and None, an exact solve, for `cg_steps`."""
    return None if (name, text.lower()) == ("cg_steps", "none") else parse_value(text.strip())


def load_sources(modelling: Modelling, reading: Reading) -> dict[str, Any]:
    """A source may have another scale, so it takes no threshold that was meant for the target."""
    dislike_below = "none" if reading.dislike_below == "none" else None
    reading = replace(reading.unlabelled(), min_rating=None, dislike_below=dislike_below)
    return {name: load(file, reading) for name, file in modelling.sources().items()}


def saved_model(data: str | None, running: Running, *unusable: Any) -> Recommender | None:
    """The model in DATA, if it is a saved one. Any of the `unusable` options is then an error."""
    from fastcf.io import archive
    from fastcf.models import catalog

    if data is None or not archive.is_model(data):
        return None
    for group in unusable:
        if not hasattr(group, "__dataclass_fields__"):
            used = ["model"] if group else []
        else:
            used = [field.name for field in fields(group) if getattr(group, field.name) not in (field.default, [])]
        if used:
            flag = {"k": "-k", "settings": "--set"}.get(used[0], f"--{used[0].replace('_', '-')}")
            raise InputError(f"{flag} does not apply to a saved model; give it to `fastcf fit`")
    model = catalog.load(data).set_params(n_jobs=running.jobs)
    note(f"{data}: {model}, fitted to {model.ratings.nnz:,} ratings.")
    return model


def fit_model(
    data: str | None,
    name: str | None,
    reading: Reading,
    modelling: Modelling,
    running: Running,
    feedback: str | None = None,
) -> Recommender:
    from fastcf.models.catalog import fitted
    from fastcf.models.trending import Trending, has_trend

    names = [name or modelling.default_model(feedback)]
    may_trend = modelling.trend is None and name is None and names == ["ease"]
    trend = bool(modelling.trend) or (may_trend and "half_life" in modelling.given())
    model = only_model(chosen(names, modelling, running, feedback, trend))
    ratings = load(data, reading)
    if may_trend and not trend and has_trend(ratings):
        note("The data has times, so lists follow the trend and each user's latest items; --no-trend turns that off.")
        model = Trending(model, n_jobs=running.jobs)
    fitted(model, ratings, **load_sources(modelling, reading))
    note_alpha(model)
    return model


def note_alpha(model: Recommender) -> None:
    if (alpha := getattr(model, "alpha_", None)) is not None:
        note(f"UST gives the source's similarity the weight alpha = {alpha:.3f}.")
