"""How a typed message of the control protocol is written as a map of text, and read from one.

A message is a dataclass, and its annotations are the protocol's definition:

- A field's key is its name, unless `Annotated` gives another.
- A field with no default is required. If its type allows None, empty text stands for None.
- A field whose default is None is optional: its key is left out while its value is None.
- A field that is itself a message shares the map. A mapping of messages has one for each site,
  whose keys end in a dot and the site's name.
- A mapping of text holds every key that begins with the field's key.
"""

import base64
import dataclasses
import functools
from collections.abc import Callable, Mapping
from enum import Enum, StrEnum, auto
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Self, Union, get_args, get_origin

from mqtwin.schemas.positions import Position

Seconds = float
"""A duration, which travels as a whole number of milliseconds."""
Names = tuple[str, ...]


class FieldError(ValueError):
    """A required key is missing, or its text is not of its type."""

    def __init__(self, key: str, *, is_missing: bool) -> None:
        super().__init__(f"lacks {key!r}" if is_missing else f"has a malformed {key!r}")
        self.key = key


class Codec(NamedTuple):
    java_key: str
    """The method of the plugin's class `Key` that makes a key of this type."""
    read: Callable[[str], Any]
    write: Callable[[Any], str] = str


_CODECS: dict[object, Codec] = {
    str: Codec("text", str),
    int: Codec("number", int),
    bool: Codec("flag", {"true": True, "false": False}.__getitem__, lambda on: str(on).lower()),
    bytes: Codec(
        "bytes",
        functools.partial(base64.b64decode, validate=True),
        lambda data: base64.b64encode(data).decode(),
    ),
    Seconds: Codec("number", lambda ms: int(ms) / 1000, lambda seconds: str(round(seconds * 1000))),
    Names: Codec("text", lambda text: tuple(filter(None, text.split(","))), ",".join),
    Position: Codec("position", Position.parse),
}


class Shape(Enum):
    REQUIRED = auto()
    OPTIONAL = auto()
    NESTED = auto()
    PER_SITE = auto()
    PREFIXED = auto()


class Field(NamedTuple):
    name: str
    key: str
    shape: Shape
    type: Any
    allows_none: bool

    @property
    def codec(self) -> Codec:
        """A type that the table lacks is a StrEnum, or has `parse` and `__str__`."""
        if self.type in _CODECS:
            return _CODECS[self.type]
        return Codec("text", self.type if issubclass(self.type, StrEnum) else self.type.parse)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Message:
    @classmethod
    def of(cls, texts: Mapping[str, str], suffix: str = "") -> Self:
        """Raises FieldError. Unknown keys are ignored, so a later plugin may add some."""
        return cls(**{field.name: _read(field, texts, suffix) for field in cls.wire_fields()})

    def texts(self, suffix: str = "") -> dict[str, str]:
        texts: dict[str, str] = {}
        for field in self.wire_fields():
            texts |= _write(field, getattr(self, field.name), suffix)
        return texts

    @classmethod
    @functools.cache
    def wire_fields(cls) -> tuple[Field, ...]:
        """The fields that travel: all but those whose metadata says `local`."""
        fields = dataclasses.fields(cls)
        return tuple(_describe(field) for field in fields if not field.metadata.get("local"))


def _describe(field: dataclasses.Field[Any]) -> Field:
    kind: Any = field.type
    key = field.name
    if get_origin(kind) is Annotated:
        kind, key = get_args(kind)
    if allows_none := get_origin(kind) in (Union, UnionType):
        (kind,) = set(get_args(kind)) - {NoneType}
    if get_origin(kind) is Mapping:
        kind = get_args(kind)[1]
        shape = Shape.PREFIXED if kind is str else Shape.PER_SITE
    elif Message in getattr(kind, "__mro__", ()):
        shape = Shape.NESTED
    else:
        shape = Shape.OPTIONAL if field.default is None else Shape.REQUIRED
    return Field(field.name, key, shape, kind, allows_none)


def _read(field: Field, texts: Mapping[str, str], suffix: str) -> object:
    if field.shape is Shape.NESTED:
        return field.type.of(texts)
    if field.shape is Shape.PREFIXED:
        return {key: text for key, text in texts.items() if key.startswith(field.key)}
    if field.shape is Shape.PER_SITE:
        prefixes = tuple(f"{each.key}." for each in field.type.wire_fields())
        sites = dict.fromkeys(key.partition(".")[2] for key in texts if key.startswith(prefixes))
        return {site: field.type.of(texts, f".{site}") for site in sites}
    key = field.key + suffix
    if key not in texts:
        if field.shape is Shape.OPTIONAL:
            return None
        raise FieldError(key, is_missing=True)
    if field.shape is Shape.REQUIRED and field.allows_none and not texts[key]:
        return None
    try:
        return field.codec.read(texts[key])
    except (ValueError, KeyError) as cause:
        raise FieldError(key, is_missing=False) from cause


def _write(field: Field, value: Any, suffix: str) -> Mapping[str, str]:
    if field.shape is Shape.NESTED:
        return dict(value.texts())
    if field.shape is Shape.PREFIXED:
        return dict(value)
    if field.shape is Shape.PER_SITE:
        return {
            key: text for site, own in value.items() for key, text in own.texts(f".{site}").items()
        }
    if value is None:
        return {} if field.shape is Shape.OPTIONAL else {field.key + suffix: ""}
    return {field.key + suffix: field.codec.write(value)}
