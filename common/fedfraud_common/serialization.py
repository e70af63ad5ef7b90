"""Typed, frozen records and their one byte form, which messages and model files share.

A packed record is a safetensors file: its arrays, and one more that holds the other fields as JSON.
Unpacking runs no code from the bytes, and every field passes its type's checks.
"""

import difflib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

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
_LARGEST_FILE = 2**29


class MalformedError(FedfraudError):
    """Bytes that are not the record they should be."""


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    _types: ClassVar[dict[str, type["Record"]]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        Record._types[cls.__name__] = cls

    def pack(self) -> bytes:
        arrays: dict[str, Array] = {}
        fields = self.model_dump_json(context=arrays).encode()
        arrays[_FIELDS_PREFIX + type(self).__name__] = np.frombuffer(fields, np.uint8)
        return safetensors.numpy.save(arrays)

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """Read a packed record of this type or a subtype."""
        try:
            arrays = safetensors.numpy.load(data)
            (name,) = (name for name in arrays if name.startswith(_FIELDS_PREFIX))
            found = Record._types[name.removeprefix(_FIELDS_PREFIX)]
            if not issubclass(found, cls):
                raise MalformedError(f"expected {cls.__name__}, not {found.__name__}")
            return found.model_validate_json(arrays[name].tobytes(), context=arrays)
        except ValidationError as error:
            raise MalformedError(_first_problem(error)) from error
        except (SafetensorError, KeyError, ValueError) as error:
            raise MalformedError(f"not a packed {cls.__name__}") from error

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

    def save_file(self, path: Path, kind: str, version: int) -> None:
        """A line that gives the kind of file and its format version, and then the packed record."""
        files.write(path, f"fedfraud {kind} {version}\n".encode() + self.pack())

    @classmethod
    def load_file(cls, path: Path, kind: str, version: int) -> Self:
        with path.open("rb") as file:
            heading = re.fullmatch(rf"fedfraud {kind} (\d+)\n".encode(), file.readline(64))
            if not heading:
                raise FedfraudError(f"{path} is not a fedfraud {kind}")
            if (found := int(heading[1])) != version:
                raise FedfraudError(
                    f"{path} has format {found}, and this fedfraud reads {version}; upgrade it"
                )
            try:
                return cls.unpack(file.read(min(path.stat().st_size, _LARGEST_FILE)))
            except MalformedError as error:
                raise FedfraudError(f"{path} is damaged: {error}") from error

    @classmethod
    def load_toml(cls, path: Path) -> Self:
        return cls.from_settings(files.read_toml(path), str(path))

    def save_toml(self, path: Path) -> None:
        files.write(path, tomli_w.dumps(self.model_dump(exclude_none=True), multiline_strings=True))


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


def _set_aside(array: Array, info: SerializationInfo[dict[str, Array]]) -> str:
    name = str(len(info.context))
    info.context[name] = array
    return name


_SET_ASIDE = PlainSerializer(_set_aside, when_used="json")
BytesField = Annotated[Bytes, _array_of(np.uint8), _SET_ASIDE]
DoublesField = Annotated[Doubles, _array_of(np.float64), _SET_ASIDE]
FloatsField = Annotated[Floats, _array_of(np.float32), _SET_ASIDE]
IntsField = Annotated[Ints, _array_of(np.int64), _SET_ASIDE]
