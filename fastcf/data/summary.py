"""The facts of a load: what was used, and what was skipped or merged."""

from collections.abc import Mapping
from dataclasses import dataclass, field


def counted(count: int, noun: str) -> str:
    """A count with its noun, whose first word takes the plural: "2 rows with a blank id"."""
    first, space, rest = noun.partition(" ")
    return f"{count:,} {first}{'' if count == 1 else 's'}{space}{rest}"


@dataclass(frozen=True)
class Summary:
    """What a load found. Its text is what the command line prints."""

    users: int
    items: int
    ratings: int
    source: str = ""
    columns: dict[str, str] = field(default_factory=dict)  # role -> the column that filled it
    skipped: dict[str, int] = field(default_factory=dict)  # kind of row -> how many were left out
    merged: int = 0  # rows that repeated an earlier (user, item) pair
    duplicates: str = "last"  # how they were merged
    notes: tuple[str, ...] = ()
    dislikes: int = 0  # ratings under `dislike_below`
    dislike_below: float = 0.0

    def __str__(self) -> str:
        size = f"{counted(self.ratings, 'rating')}, {counted(self.users, 'user')}, {counted(self.items, 'item')}"
        columns = ", ".join(f"{role} = {name}" for role, name in self.columns.items())
        head = (f"{self.source}: " if self.source else "") + size + (f" ({columns})" if columns else "")
        facts = [describe_skipped(self.skipped)] if self.skipped else []
        if self.merged:
            facts.append(f'Merged {counted(self.merged, "repeat of a pair")} (`duplicates="{self.duplicates}"`).')
        if self.dislikes:
            low = f"{counted(self.dislikes, 'dislike')}, below {self.dislike_below:g}"
            facts.append(f"For ranking there {'is' if self.dislikes == 1 else 'are'} {low} (`dislike_below`).")
        return f"{head}\n{' '.join([*facts, *self.notes])}".rstrip()


def describe_skipped(skipped: Mapping[str, int]) -> str:
    return f"Skipped {', '.join(counted(count, kind) for kind, count in skipped.items())}."
