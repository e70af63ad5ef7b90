"""The data contract: what a table's columns hold, guessed once and then written down.

site.toml, the model file and a kit each carry one. The label and the columns' roles are in `roles.Roles`.
"""

import json
from collections.abc import Iterable
from functools import cached_property
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field

from fedfraud_common.features.columns import GAPS, Kind, column_key, plain_text
from fedfraud_common.features.roles import Name, Names
from fedfraud_common.limits import MAX_COLUMNS
from fedfraud_common.serialization import Record

DeclaredKind = Literal["number", "flag", "category", "time", "key", "ignore"]
"""A flag is a number in which words for yes and no stand for 1 and 0. Any other number refuses them."""
READ_AS: dict[DeclaredKind | None, Kind] = {
    "number": Kind.NUMBER,
    "flag": Kind.NUMBER,
    "category": Kind.CATEGORY,
    "time": Kind.TIME,
}
Mark = Literal[".", ","]
DateOrder = Literal["dmy", "mdy", "ymd"]
TimeUnit = Literal[
    "unix seconds",
    "unix milliseconds",
    "unix microseconds",
    "unix nanoseconds",
    "yyyymmdd",
    "excel days",
    "milliseconds",
    "seconds",
    "minutes",
    "hours",
    "days",
]
"""`yyyymmdd` may go on with `hhmm` or `hhmmss`. The last five count from any start."""


def _known_zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise ValueError(f"{name[:60]!r} is not a time zone, such as Europe/Paris or UTC") from error
    return name


class Contract(Record):
    kinds: dict[Name, DeclaredKind] = Field(default_factory=dict, max_length=MAX_COLUMNS)
    """A column that is not here is guessed."""
    zone: Annotated[str, AfterValidator(_known_zone)] | None = None
    """Of the local clock. Without one, the clock is as written, and a time without an offset is UTC."""
    time_unit: TimeUnit | None = None
    """Of times that are numbers."""
    decimal: Mark | None = None
    date_order: DateOrder | None = None
    """These two hold unless a file's own cells prove otherwise."""
    gaps: Names = ()
    """Further spellings of a gap."""
    not_gaps: dict[Name, Names] = Field(default_factory=dict, max_length=MAX_COLUMNS)
    """For a category, the values that only look like gaps, as Namibia's `NA` does."""
    lacks: Names = ()
    """Columns that the table need not have. They are then all gaps."""

    @cached_property
    def _kinds(self) -> dict[str, DeclaredKind]:
        return {column_key(name): kind for name, kind in self.kinds.items()}

    def kind_of(self, column: str) -> DeclaredKind | None:
        return self._kinds.get(column_key(column))

    def may_lack(self, column: str) -> bool:
        return column_key(column) in map(column_key, self.lacks)

    @cached_property
    def all_gaps(self) -> frozenset[str]:
        return GAPS | set(map(plain_text, self.gaps))

    @cached_property
    def _gaps(self) -> dict[str, frozenset[str]]:
        return {
            column_key(name): self.all_gaps - set(map(plain_text, values))
            for name, values in self.not_gaps.items()
        }

    def gaps_of(self, category: str) -> frozenset[str]:
        """The spellings of a gap in one column of text."""
        return self._gaps.get(column_key(category), self.all_gaps) if self.not_gaps else self.all_gaps

    def describe(self) -> str:
        """All but the kinds, as site.toml would declare it."""
        shown = self.model_dump(include=set(Contract.model_fields) - {"kinds"}, mode="json")
        return ", ".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in shown.items() if value
        )

    def over(self, base: "Contract") -> Self:
        """This contract, with `base` filling in whatever it leaves open."""
        filled = {name: getattr(self, name) or getattr(base, name) for name in Contract.model_fields}
        kinds = {name: kind for name, kind in base.kinds.items() if not self.kind_of(name)} | self.kinds
        gaps = tuple(dict.fromkeys(base.gaps + self.gaps))
        lacks = tuple(dict.fromkeys(base.lacks + self.lacks))
        merged = {"kinds": kinds, "gaps": gaps, "lacks": lacks, "not_gaps": base.not_gaps | self.not_gaps}
        return self.model_validate(self.model_dump() | filled | merged)

    def about(self, columns: Iterable[str]) -> "Contract":
        """The contract alone, without a word of any other column."""
        kept = set(map(column_key, columns))
        fields = {name: getattr(self, name) for name in Contract.model_fields}
        for table in ("kinds", "not_gaps"):
            fields[table] = {name: said for name, said in fields[table].items() if column_key(name) in kept}
        fields["lacks"] = tuple(name for name in self.lacks if column_key(name) in kept)
        return Contract(**fields)
