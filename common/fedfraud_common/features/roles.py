"""Which column plays which part in a job, and what follows for reading a table."""

from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fedfraud_common.features.columns import Kind, column_key, plain_text
from fedfraud_common.limits import MAX_COLUMNS
from fedfraud_common.serialization import Record, require

Text = Annotated[str, BeforeValidator(lambda v: str(v) if isinstance(v, int | float) else v)]
Name = Annotated[Text, AfterValidator(str.strip), Field(min_length=1, max_length=200)]
Names = Annotated[
    tuple[Name, ...],
    BeforeValidator(lambda names: str(names).split(",") if isinstance(names, str | int | float) else names),
    Field(max_length=MAX_COLUMNS),
]


class Roles(Record):
    label: Name
    positive: Name | None = None
    negative: Names = ()
    unlabelled: Names = ()
    id: Name | None = None
    entity: Name | None = None
    time: Name | None = None
    amount: Name | None = None
    signals: Names = ()
    ignore: Names = ()
    categorical: Names = ()

    @model_validator(mode="after")
    def _check_roles(self) -> Self:
        others = [name for name in (self.id, self.entity, self.time, self.amount) if name]
        clash = column_key(self.label) in map(column_key, [*others, *self.ignore])
        require(not clash, f"the label {self.label!r} has a second role")
        keys = [*map(column_key, self.signals), *set(map(column_key, [self.label, *others]))]
        require(len(set(keys)) == len(keys), "a column of `signals` stands twice, or has a second role")
        labels = [plain_text(word) for word in (self.positive or "1", *self.negative, *self.unlabelled)]
        require(len(set(labels)) == len(labels), "`positive`, `negative` and `unlabelled` share a label")
        return self

    @property
    def named_columns(self) -> tuple[str, ...]:
        """Every column that has a role."""
        names = (self.label, self.id, self.entity, self.time, self.amount, *self.signals)
        return (*filter(None, names), *self.ignore, *self.categorical)

    @property
    def required_columns(self) -> dict[str, str]:
        """The columns that every site must list, by `column_key`."""
        unread = set(map(column_key, filter(None, (self.id, self.entity, *self.signals, *self.ignore))))
        categories = [name for name in self.categorical if column_key(name) not in unread]
        return {column_key(name): name for name in (*categories, self.label, self.time, self.amount) if name}

    def resolve(self, columns: Mapping[str, Kind]) -> dict[str, Kind]:
        """Those of a table's columns that the job reads, as it spells them and as the kind that it reads."""
        required = self.required_columns
        unread = set(map(column_key, self.named_columns)) - required.keys()
        forced = dict.fromkeys(map(column_key, self.categorical), Kind.CATEGORY)
        forced[column_key(self.label)] = Kind.LABEL
        return {
            required.get(key, name): forced.get(key, kind)
            for name, kind in columns.items()
            if (key := column_key(name)) not in unread
        }
