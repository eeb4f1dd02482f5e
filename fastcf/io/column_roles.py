"""Guessing from a column's name what role it has: user, item, rating, time, quantity or kind of event."""

import re
from collections.abc import Sequence

_USERS = "customer|client|member|reviewer|visitor|rater|reader|listener|buyer|shopper|person|account|cust"
_VISITS = "session|order|basket|cart|invoice|transaction|receipt|visit|playlist"
_ITEMS = "movie|film|product|book|article|artist|song|track|game|anime|business|recipe|video|stock|joke"
_LINE = "((order|line)?item|line|product|variant)"  # as in a shop's export: "Lineitem sku"
_ID = "(id|no|number|code|key|idx|index)"
_VISIT_PATTERNS = f"({_VISITS}){_ID}", "session|basket|cart|invoice|transaction"
# For each role, regular expressions over normalized names (see `normalize_name`), from the most certain to the least.
_PATTERNS = {
    "user": (
        f"user{_ID}|uid",
        "users?",
        f"({_USERS}){_ID}",
        f"({_USERS})s?",
        f"(user|{_USERS})name",
        f"(user|{_USERS})?email(address)?",
        *_VISIT_PATTERNS,
    ),
    "item": (
        f"item{_ID}|iid",
        "items?",
        f"({_ITEMS}){_ID}",
        f"isbn(10|13)?|asin|{_LINE}?sku",
        f"({_ITEMS})s?",
        f"(({_LINE}|{_ITEMS})(name|title))|title",
        f"(item|{_ITEMS})description",
    ),
    "rating": (
        "ratings?",
        f"(user|my|your|review|star|overall|{_USERS})rating|rating(value|stars)|stars?",
        "(review)?score|overall",
        f"(item|{_ITEMS})rating",
    ),
    "time": (
        "timestamp|ts",
        "(date)?time|date",
        "(rating|review|order|invoice|event|unix.*)(date|time)|(creat|rat)edat",
        "datum|fecha",
    ),
    "event": (
        "(event|action|interaction|behaviou?r|activity)(type|kind)",
        "event|action|interaction|behaviou?r",
        "(event|action)name",
    ),
    "quantity": (
        "quantity|qty",
        "(order|lineitem|item|product|sales?|purchase)(quantity|qty)|(quantity|qty)(ordered|sold)",
        "menge|anzahl|aantal|cantidad|quantit[éeàa]|quantidade",
    ),
}
# A name whose last word is "rating", as "wine_rating" and "WineRating" but not "operating".
_ENDS_IN_RATING = re.compile(r".*([\W_](?i:rating)|[a-z]Rating)")
# Names such as "average_rating" and "age_rating", which describe the item and were not given by a user.
_OTHER_RATING = re.compile(
    "(.*(average|avg|mean|median|total|content|maturity|parental|mpaa|esrb|pegi|imdb|credit|energy|seller).*"
    "|(min|max)?age|ave?|num.*|min|max|tv)rating"
)


def normalize_name(name: object) -> str:
    """Return a column's name in lower case, without punctuation, a unit in brackets or a RecBole `:type` suffix.

    For example, "User_ID" and "user_id:token" both become "userid".
    """
    return re.sub(r":(token|float)$|(?<=.)[(\[].*[)\]]$|[\W_]", "", str(name).strip().lower())


def find_by_role(names: Sequence[str], role: str) -> list[int]:
    """Return the positions of the names that suggest `role` most clearly. The list is empty if none suggests it."""
    plain_names = [normalize_name(name) for name in names]
    for pattern in _PATTERNS[role]:
        if hits := [at for at, name in enumerate(plain_names) if re.fullmatch(pattern, name)]:
            return hits
    return [at for at, name in enumerate(names) if role == "rating" and _ends_in_rating(name)]


def is_session_name(name: str) -> bool:
    """Return whether a name suggests sessions, orders or baskets, which serve as users if there is no user column."""
    return any(re.fullmatch(pattern, normalize_name(name)) for pattern in _VISIT_PATTERNS)


def _ends_in_rating(name: str) -> bool:
    return bool(_ENDS_IN_RATING.fullmatch(name.strip())) and not _OTHER_RATING.fullmatch(normalize_name(name))


def role_of(name: str) -> str | None:
    """Return the role that a column's name suggests ("user", "item", "rating" or "time"), or None."""
    return next((role for role in ("user", "item", "rating", "time") if find_by_role([name], role)), None)


def count_role_names(names: Sequence[str]) -> int:
    """Return how many of the names suggest a user, item, rating or time column."""
    return sum(role_of(name) is not None for name in names)


def is_about_users(name: str) -> bool:
    """Return whether a column or file name, such as `customer_name` or `users.dat`, refers to users."""
    return bool(re.match(f"u?user|{_USERS}", normalize_name(name)))


def find_by_name(names: Sequence[str], wanted: object) -> list[int]:
    """Return the positions of the names that equal `wanted`. If there are none, ignore case and punctuation."""
    exact = [at for at, name in enumerate(names) if name == str(wanted)]
    return exact or [at for at, name in enumerate(names) if normalize_name(name) == normalize_name(wanted) != ""]


def join_names(names: Sequence[str], most: int = 15) -> str:
    """Join names for a message, as in "a, b, c and 4 more". At most `most` are shown."""
    shown = ", ".join(name[:40] or "(unnamed)" for name in names[:most])
    return shown + (f" and {len(names) - most:,} more" if len(names) > most else "")
