"""Deciding which column holds the users, the items, the ratings and the times."""

import re
from collections.abc import Mapping, Sequence

from fastcf.errors import InputError

ColumnChoice = str | int | None
ROLES = ("user", "item", "rating", "time")
NO_COLUMN = "none"

_USERS = "customer|client|member|reviewer|visitor|rater|reader|listener|buyer|shopper|person|account|cust"
_ITEMS = "movie|film|product|book|article|artist|song|track|game|anime|business|recipe|video|stock|joke"
_ID = "(id|no|number|code|key|idx|index)"
# For each role, patterns over `plain` names, the most telling first.
_PATTERNS = {
    "user": (f"user{_ID}|uid", "users?", f"({_USERS}){_ID}", f"({_USERS})s?", f"(user|{_USERS})name"),
    "item": (
        f"item{_ID}|iid",
        "items?",
        f"({_ITEMS}){_ID}",
        "isbn(10|13)?|asin|sku",
        f"({_ITEMS})s?",
        f"((item|{_ITEMS})(name|title))|title",
    ),
    "rating": ("ratings?", "(?!av|mean|num|total).*rating|rating(value|stars)|stars?", "(review)?score|overall"),
    "time": (
        "timestamp|ts",
        "(date)?time|date",
        "(rating|review|order|invoice|event|unix.*)(date|time)|(creat|rat)edat",
    ),
    "quantity": ("quantity|qty", "(order|item|product|sales?|purchase)(quantity|qty)|(quantity|qty)(ordered|sold)"),
}
_COLUMNS_SHOWN = 15


def plain(name: object) -> str:
    """A column's name without case, punctuation, a unit in brackets or a RecBole `:type`."""
    return re.sub(r":(token|float)$|(?<=.)[(\[].*[)\]]$|[\W_]", "", str(name).strip().lower())


def role_of(name: str) -> str | None:
    """The role that a column's name suggests, if any."""
    return next((role for role in ROLES if re.fullmatch("|".join(_PATTERNS[role]), plain(name))), None)


def is_about_users(name: str) -> bool:
    """Whether a name such as `customer_name` or `users.dat` speaks of users."""
    return bool(re.match(f"u?user|{_USERS}", plain(name)))


def listed(names: Sequence[str]) -> str:
    shown = ", ".join(name[:40] or "(unnamed)" for name in names[:_COLUMNS_SHOWN])
    return shown + (f" and {len(names) - _COLUMNS_SHOWN:,} more" if len(names) > _COLUMNS_SHOWN else "")


def named(names: Sequence[str], wanted: object) -> list[int]:
    """The columns called exactly `wanted`, or else called so but for case and punctuation."""
    exact = [at for at, name in enumerate(names) if name == str(wanted)]
    return exact or [at for at, name in enumerate(names) if plain(name) == plain(wanted) != ""]


def find_columns(names: Sequence[str], chosen: Mapping[str, ColumnChoice], has_header: bool = True) -> dict[str, int]:
    """The position of each role's column. User and item are always found; rating and time may not be.

    `chosen` maps a role to a column's name, its number counted from 1, "none", or None to find it.
    """
    found: dict[str, int] = {}
    for role, wanted in chosen.items():
        if role not in ROLES or wanted is None or (wanted == NO_COLUMN and role in ROLES[2:] and wanted not in names):
            continue
        at = _chosen(names, role, wanted)
        if other := next((other for other in found if found[other] == at), None):
            raise InputError(f"--{other}-col and --{role}-col both name {names[at]}")
        found[role] = at
    for position, role in enumerate(ROLES):
        if chosen.get(role) is not None:
            continue
        free = [at for at in range(len(names)) if at not in found.values()]
        if has_header:
            hits = _by_name(names, free, role, "user" in found)
        else:
            hits = free[:1] if role in ROLES[:2] else [position] if position in free else []
        if len(hits) > 1 and role != "time":
            options = listed([names[at] for at in hits])
            raise InputError(f"the {role} column could be any of {options}; choose with --{role}-col")
        if hits:
            found[role] = hits[0]
    if missing := [role for role in ROLES[:2] if role not in found]:
        raise InputError(
            f"found no {' or '.join(missing)} column among {listed(names)}; "
            f"name {'them' if missing[1:] else 'it'} with {' and '.join(f'--{role}-col' for role in missing)}"
        )
    return {role: found[role] for role in ROLES if role in found}


def find_quantity(names: Sequence[str], wanted: ColumnChoice) -> int | None:
    """The position of the quantities, which tell returns from purchases. They may also serve as the ratings."""
    if wanted is None:
        return next(iter(_by_name(names, list(range(len(names))), "quantity", True)), None)
    return None if wanted == NO_COLUMN and wanted not in names else _chosen(names, "quantity", wanted)


def _chosen(names: Sequence[str], role: str, wanted: object) -> int:
    hits = named(names, wanted)
    if len(hits) == 1:
        return hits[0]
    if not hits and re.fullmatch("[0-9]{1,9}", str(wanted)) and 1 <= int(str(wanted)) <= len(names):
        return int(str(wanted)) - 1
    raise InputError(
        f"--{role}-col {wanted!r} matches {len(hits) or 'no'} columns; "
        f"give a name, or a number from 1 to {len(names)}, out of {listed(names)}"
    )


def _by_name(names: Sequence[str], free: list[int], role: str, user_known: bool) -> list[int]:
    for pattern in _PATTERNS[role]:
        if hits := [at for at in free if re.fullmatch(pattern, plain(names[at]))]:
            return hits
    if role == "item" and user_known:  # a bare "id" numbers the rows, and "paid" is a word
        ids = [at for at in free if re.fullmatch("(?!paid$|valid$).+id", plain(names[at]))]
        return [at for at in ids if not role_of(names[at])]
    return []
