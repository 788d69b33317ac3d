"""The report's dataclasses to and from JSON values."""

import json
from dataclasses import fields, is_dataclass
from typing import Any, TypeVar

_T = TypeVar("_T")


def encode(value: Any) -> Any:
    if is_dataclass(value):
        # pydantic reads the same metadata, so the service's JSON leaves out the same fields.
        names = (field.name for field in fields(value) if not field.metadata.get("exclude"))
        pairs = ((name, getattr(value, name)) for name in names)
        return {name: encode(item) for name, item in pairs if (name, item) != ("cell", None)}
    return [encode(item) for item in value] if isinstance(value, tuple | list) else value


def decode(kind: type[_T], data: object) -> _T:
    """A ValueError names the first part that does not fit."""
    import msgspec

    try:
        # Encoded again, it has lost what is no part of the JSON.
        known = encode(msgspec.convert(data, kind))
        json.dumps(known, allow_nan=False)
    except (msgspec.ValidationError, ValueError) as error:
        raise ValueError(f"the report is malformed: {error}") from None
    return msgspec.convert(known, kind)
