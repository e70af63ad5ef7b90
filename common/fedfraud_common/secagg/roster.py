"""Who is in the federation, and which sets of them may be asked for a sum."""

from collections.abc import Collection
from typing import Annotated, Self

from pydantic import Field, model_validator

from fedfraud_common.limits import MAX_SITES
from fedfraud_common.secagg.identity import fingerprint
from fedfraud_common.serialization import Record, require

SITE_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$"
SiteName = Annotated[str, Field(pattern=SITE_NAME)]
PublicKey = Annotated[str, Field(pattern=r"^[0-9a-f]{66}$")]


class Roster(Record, tag="roster"):
    keys: dict[SiteName, PublicKey] = Field(min_length=1, max_length=MAX_SITES)
    """Each member's identity key."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        require(len(set(self.keys.values())) == len(self.keys), "two members share a key")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(sorted(self.keys))

    @property
    def fingerprint(self) -> str:
        """Of every name and key, for members to compare over another channel."""
        return fingerprint("".join(f"{name} {self.keys[name]}\n" for name in self.names).encode().hex())

    def among(self, names: Collection[str]) -> "Roster":
        return Roster(keys={name: key for name, key in self.keys.items() if name in names})

    def changes_from(self, earlier: "Roster | None") -> list[str]:
        before = earlier.keys if earlier else {}
        changes = [f"{name} leaves" for name in sorted(before) if name not in self.keys]
        for name in self.names:
            if self.keys[name] != before.get(name):
                change = "has a new key," if name in before else "joins with key"
                changes.append(f"{name} {change} {fingerprint(self.keys[name])}")
        return changes

    def groups(self, size: int) -> list[tuple[str, ...]]:
        """Fixed, disjoint groups of at least `size` sites, or one group if there are too few for two.

        Totals over overlapping cohorts reveal their difference. If every cohort is a union of these
        groups, no difference is finer than a group.
        """
        names = self.names
        count = max(1, len(names) // size)
        return [names[first::count] for first in range(count)]

    def is_union_of_groups(self, cohort: Collection[str], size: int) -> bool:
        chosen = set(cohort)
        touched = [name for group in self.groups(size) if chosen.intersection(group) for name in group]
        return sorted(touched) == sorted(cohort)
