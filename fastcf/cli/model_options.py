"""The model options, and getting from them to a fitted model."""

from __future__ import annotations

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from fastcf.cli.messages import note
from fastcf.cli.options import Reading, Running, Settings, load, parse_settings, parse_value
from fastcf.errors import InputError, check_choice

if TYPE_CHECKING:
    from fastcf.model_selection.grid import Variant
    from fastcf.models.base import Recommender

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
            "--trend/--no-trend",
            metavar="",
            text="Favour items that are popular now. The default model tries it if the data has times.",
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
    def is_default(self) -> bool:
        """Whether none of these options was given."""
        return replace(self, settings=self.settings or None) == Modelling()

    @property
    def has_trend_settings(self) -> bool:
        from fastcf.model_selection.defaults import TREND_SETTINGS

        return not self.given().keys().isdisjoint(TREND_SETTINGS)

    def feedback_or(self, usual: str | None) -> str:
        """The feedback that was asked for; or else the `usual` one of the command."""
        return self.feedback or self.given().get("feedback") or usual or "implicit"

    def default_model(self, feedback: str | None = None) -> str:
        """The model to use when none is named, for a command whose usual feedback is `feedback`."""
        from fastcf.model_selection.defaults import default_name

        return default_name(self.feedback_or(feedback), self.given(), self.sources())


def chosen(
    names: Sequence[str], modelling: Modelling, running: Running, feedback: str | None = None, trend: bool = False
) -> list[Variant]:
    """The models that the options ask for. A command may set the `feedback` that it needs."""
    from fastcf.model_selection.defaults import TREND_SETTINGS
    from fastcf.model_selection.grid import variants, with_trend
    from fastcf.models.registry import MODELS

    kinds = [MODELS[check_choice("model", name, MODELS)] for name in names]
    _check_sources(dict(zip(names, kinds, strict=True)), modelling.sources().keys())
    lists = {name: [_value(name, text) for text in texts.split(",")] for name, texts in modelling.given().items()}
    # A model that does only one of the two jobs decides it for all.
    only = next((feedback for kind in kinds if len(kind.defaults) == 1 for feedback in kind.defaults), "implicit")
    feedback = modelling.feedback or feedback or only
    of_trend = {name: lists[name] for name in TREND_SETTINGS if name in lists}
    own = lists if "trending" in names else {name: values for name, values in lists.items() if name not in of_trend}
    plain = variants(names, own, feedback=feedback, n_jobs=running.jobs, random_state=running.seed)
    if trend:
        return [trended for each in plain for trended in with_trend(each, of_trend)]
    if of_trend and "trending" not in names:
        raise InputError(f"{next(iter(of_trend))} has no effect without a trend; give --trend")
    return plain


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
    reading = replace(reading.unlabelled(), min_rating=None, dislike_below=dislike_below, unrated=None)
    return {name: load(file, reading) for name, file in modelling.sources().items()}


def saved_model(data: str | None, running: Running, *unusable: Any) -> Recommender | None:
    """The model in DATA, if it is a saved one. Any of the `unusable` options is then an error."""
    from fastcf.io import archive
    from fastcf.models import registry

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
    model = registry.load(data).set_params(n_jobs=running.jobs)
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
    from fastcf.model_selection.defaults import with_default_trend
    from fastcf.models.registry import fitted

    may_trend = modelling.trend is None and name is None
    trend = bool(modelling.trend) or (may_trend and modelling.has_trend_settings)
    model = only_model(chosen([name or modelling.default_model(feedback)], modelling, running, feedback, trend))
    ratings = load(data, reading)
    if may_trend:
        model = with_default_trend(model, ratings)
    fitted(model, ratings, **load_sources(modelling, reading))
    if model.summary:
        note(model.summary)
    note_alpha(model)
    return model


def note_alpha(model: Recommender) -> None:
    if (alpha := getattr(model, "alpha_", None)) is not None:
        note(f"UST gives the source's similarity the weight alpha = {alpha:.3f}.")
