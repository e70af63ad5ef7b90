"""Typed, frozen records and their one byte form, which messages and model files share.

A packed record is a safetensors file: its arrays, and one more that holds the other fields as JSON.
Unpacking runs no code from the bytes, and every field passes its type's checks.
"""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
import safetensors.numpy
import tomli_w
from pydantic import (
    BaseModel,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    SerializationInfo,
    ValidationError,
    ValidationInfo,
)
from safetensors import SafetensorError

from fedfraud_common import files
from fedfraud_common.arrays import Array, Bytes, Doubles, Floats, Ints
from fedfraud_common.errors import FedfraudError

_FIELDS_PREFIX = "record:"
_TAGGED: dict[str, type["Record"]] = {}


class MalformedError(FedfraudError):
    """Bytes that are not the record they should be."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    tag: ClassVar[str] = ""
    """Names the type in its packed form. Only a record that is packed on its own needs one."""

    def __init_subclass__(cls, tag: str = "", **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.tag = tag
        if tag and _TAGGED.setdefault(tag, cls) is not cls:
            raise TypeError(f"{cls.__name__} and {_TAGGED[tag].__name__} both have the tag {tag!r}")

    def pack(self) -> bytes:
        if not self.tag:
            raise TypeError(f"{type(self).__name__} has no tag, so it cannot be packed on its own")
        arrays: dict[str, Array] = {}
        fields = self.model_dump_json(context=_Packing(arrays, {})).encode()
        arrays[_FIELDS_PREFIX + self.tag] = np.frombuffer(fields, np.uint8)
        return safetensors.numpy.save(arrays)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Read a packed record of this type or a subtype."""
        tag, fields, arrays = split_packed(data)
        found = _TAGGED.get(tag)
        if found is None or not issubclass(found, cls):
            raise MalformedError(f"expected {cls.__name__}, not {tag[:40]!r}")
        return found.from_parts(fields, arrays)

    @classmethod
    def from_parts(cls, fields: bytes, arrays: Mapping[str, Array]) -> Self:
        try:
            return cls.model_validate_json(fields, context=arrays)
        except ValidationError as error:
            raise MalformedError(_first_problem(error)) from error

    @classmethod
    def from_settings(cls, settings: Mapping[str, object], origin: str) -> Self:
        """Check what a user wrote in `origin`, with errors in that user's terms."""
        for key in sorted(settings.keys() - cls.model_fields.keys()):
            (nearest,) = difflib.get_close_matches(key, cls.model_fields, n=1, cutoff=0)
            raise FedfraudError(f"{origin}: unknown key {key!r}; the nearest known one is {nearest!r}")
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise FedfraudError(f"{origin}: {_first_problem(error)}") from error

    @classmethod
    def load_toml(cls, path: Path) -> Self:
        return cls.from_settings(files.read_toml(path), str(path))

    def save_toml(self, path: Path, *, private: bool = False) -> None:
        text = tomli_w.dumps(self.model_dump(exclude_none=True), multiline_strings=True)
        files.write(path, text, private=private)


def split_packed(data: bytes) -> tuple[str, bytes, dict[str, Array]]:
    """A packed record's tag, its fields as JSON, and the arrays that they name."""
    try:
        arrays = safetensors.numpy.load(data)
        (name,) = (name for name in arrays if name.startswith(_FIELDS_PREFIX))
    except (SafetensorError, KeyError, ValueError) as error:
        raise MalformedError("not a packed record") from error
    return name.removeprefix(_FIELDS_PREFIX), arrays.pop(name).tobytes(), arrays


def _first_problem(error: ValidationError) -> str:
    problem = error.errors()[0]
    text = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc']))}: {text}" if problem["loc"] else text


def require(condition: object, problem: str) -> None:
    """A check inside a record's validator."""
    if not condition:
        raise ValueError(problem)


def _array_of(dtype: type[np.generic]) -> PlainValidator:
    def check(value: object, info: ValidationInfo) -> Array:
        if isinstance(value, str) and info.context:
            value = info.context.get(value)
        if not isinstance(value, np.ndarray) or value.dtype != dtype:
            raise ValueError(f"expected an array of {dtype.__name__}")
        require(value.dtype.kind != "f" or np.isfinite(value).all(), "holds a value that is not finite")
        return np.ascontiguousarray(value)

    return PlainValidator(check)


class _Packing(NamedTuple):
    arrays: dict[str, Array]
    names: dict[int, str]
    """By the array's identity: pydantic visits a member of a union more than once."""


def _set_aside(array: Array, info: SerializationInfo[_Packing]) -> str:
    arrays, names = info.context
    name = names.setdefault(id(array), str(len(names)))
    arrays[name] = array
    return name


_SET_ASIDE = PlainSerializer(_set_aside, when_used="json")
BytesField = Annotated[Bytes, _array_of(np.uint8), _SET_ASIDE]
DoublesField = Annotated[Doubles, _array_of(np.float64), _SET_ASIDE]
FloatsField = Annotated[Floats, _array_of(np.float32), _SET_ASIDE]
IntsField = Annotated[Ints, _array_of(np.int64), _SET_ASIDE]
