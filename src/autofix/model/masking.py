"""Mask every text in a report's dataclasses, so that a new field is covered from the start."""

from collections.abc import Iterator
from dataclasses import fields, is_dataclass, replace
from typing import Any

from autofix.model.masked_diffs import mask_diff
from autofix.model.secrets import Secrets

#: Programs act on these, and a password may happen to be the same word.
_KEPT = {"status", "action", "severity", "rule", "path", "isolation", "exact_diff"}


def texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from texts(item)
    elif is_dataclass(value):
        yield from texts([getattr(value, field.name) for field in fields(value)])


def masked(value: Any, secrets: Secrets) -> Any:
    if isinstance(value, str):
        return secrets.mask(value)
    if isinstance(value, tuple | list):
        return tuple(masked(item, secrets) for item in value)
    if not is_dataclass(value) or isinstance(value, type):
        return value
    changes: dict[str, Any] = {}
    for field in fields(value):
        content = getattr(value, field.name)
        if field.name == "command":
            changes["command"] = tuple(map(secrets.mask_word, content))
        elif field.name == "diff":
            changes["diff"], exact = mask_diff(content, secrets)
            if exact != changes["diff"] and getattr(value, "exact_diff", None) == "":
                changes["exact_diff"] = exact
        elif field.name not in _KEPT:
            changes[field.name] = masked(content, secrets)
    return replace(value, **changes)
