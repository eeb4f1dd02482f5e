"""Taking users and items out of a fitted model's data."""

from __future__ import annotations

from dataclasses import replace

from fastcf.data.event_log import Log
from fastcf.data.ids import Ids
from fastcf.data.lookup import Lookup
from fastcf.data.ratings import Ratings
from fastcf.models.serving.fitted import Fitted
from fastcf.models.update import without
from fastcf.types import IdsLike


def held_ids(fitted: Fitted, noun: str, keys: IdsLike | None, skips_unknown: bool) -> Ids:
    """The users, or items, that `keys` name. They may be in any part of the model, such as only its source."""
    parts: list[Ratings | Log] = [
        fitted.ratings,
        fitted.ratings.events(),
        *(each for name, each in fitted.ratings.sources.items() if _shares(name, noun)),
    ]
    known = Ids.union(*(part.users if noun == "user" else part.items for part in parts))
    found = Lookup("fallback" if skips_unknown else "error").positions(known, [] if keys is None else keys)
    return (
        Ids.of(known.take(found[found >= 0]).tolist(), noun) if (found >= 0).any() else Ids(known.values[:0], noun=noun)
    )


def data_without(fitted: Fitted, users: Ids, items: Ids) -> Ratings:
    """The model's ratings and sources, less these users and items."""
    no_items = Ids(items.values[:0], noun="item")
    sources = {
        name: without(source, users, items if _shares(name, "item") else no_items)
        for name, source in fitted.ratings.sources.items()
    }
    return replace(without(fitted.ratings, users, items), sources=sources)


def _shares(source_name: str, noun: str) -> bool:
    """A source's items are other things, even where their ids are the target's; but for those of `item_source`."""
    return noun == "user" or source_name == "item_source"
