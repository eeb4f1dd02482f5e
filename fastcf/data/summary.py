"""`Summary`, the report on reading a data set: what was used, skipped and merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field


def counted(count: int, noun: str) -> str:
    """Return a count and its noun, with the noun's first word in the plural if needed: "2 rows with a blank id"."""
    first, space, rest = noun.partition(" ")
    return f"{count:,} {first}{'' if count == 1 else 's'}{space}{rest}"


@dataclass(frozen=True)
class Summary:
    """What was found while reading a data set. `str(summary)` is the text that the command line prints.

    Parameters
    ----------
    users, items, ratings : int
        How many there are of each.
    source : str, default ""
        What was read.
    columns : dict of str to str, optional
        For each role, such as "user", the column that filled it.
    skipped : dict of str to int, optional
        For each kind of row that was left out, how many were.
    merged : int, default 0
        The rows that repeated an earlier (user, item) pair.
    duplicates : str, default "last"
        How those were merged.
    notes : tuple of str, default ()
        Anything else worth knowing, in sentences.
    dislikes : int, default 0
        The ratings under `dislike_below`.
    dislike_below : float, default 0.0
        For ranking, a lower rating is a dislike.
    unrated : int, default 0
        The rows whose value is `unrated_value`.
    unrated_value : float, optional
        The value that marks a like with no rating.
    """

    users: int
    items: int
    ratings: int
    source: str = ""
    columns: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, int] = field(default_factory=dict)
    merged: int = 0
    duplicates: str = "last"
    notes: tuple[str, ...] = ()
    dislikes: int = 0
    dislike_below: float = 0.0
    unrated: int = 0
    unrated_value: float | None = None

    def __str__(self) -> str:
        size = f"{counted(self.ratings, 'rating')}, {counted(self.users, 'user')}, {counted(self.items, 'item')}"
        columns = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
        head = (f"{self.source}: " if self.source else "") + size + (f" ({columns})" if columns else "")
        facts = [describe_skipped(self.skipped)] if self.skipped else []
        if self.merged:
            facts.append(f'Merged {counted(self.merged, "repeat of a pair")} (`duplicates="{self.duplicates}"`).')
        if self.unrated:
            facts.append(
                f"Took {counted(self.unrated, 'row')} with the value {self.unrated_value:g} as likes with no rating; "
                '`unrated="none"` takes them as ratings.'
            )
        if self.dislikes:
            low = f"{counted(self.dislikes, 'rating')} below {self.dislike_below:g}"
            facts.append(f"When making lists, fastcf takes {low} as dislikes (`dislike_below`).")
        return f"{head}\n{' '.join([*facts, *self.notes])}".rstrip()


def describe_skipped(skipped: Mapping[str, int]) -> str:
    """Turn {kind of row: count} into a sentence, such as "Skipped 2 rows with a blank id"."""
    return f"Skipped {', '.join(counted(count, kind) for kind, count in skipped.items())}."
