"""Frozen dataclasses from stored or hand-written tables."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

Settings = TypeVar("Settings")


def read_toml(path: Path) -> dict[str, object]:
    data = path.read_bytes()
    try:
        # Notepad may start the file with a byte-order mark, and PowerShell writes UTF-16.
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not a UTF-8 TOML file: {error}") from error


def updated(settings: Settings, table: object, prefix: str = "") -> Settings:
    """`settings` with the values in `table`. An unknown name or a value of the wrong type fails by name."""
    if not isinstance(table, Mapping):
        raise ValueError(f"setting {prefix.rstrip('.') or 'config'!r} must be a table, not {table!r}")
    known = [field.name for field in fields(settings)]  # type: ignore[arg-type]
    changes = {}
    for name, value in table.items():
        if name not in known:
            raise ValueError(f"unknown setting {prefix + name!r}; the settings there are {', '.join(known)}")
        changes[name] = _like(getattr(settings, name), value, prefix + name)
    return replace(settings, **changes)  # type: ignore[type-var]


def _like(current: Any, value: Any, name: str) -> Any:
    if is_dataclass(current):
        return updated(current, value, name + ".")
    if isinstance(current, tuple) and isinstance(value, list | tuple):
        return tuple(_like(current[0] if current else "", item, name) for item in value)
    if type(value) is type(current) or (type(current), type(value)) == (float, int):
        return type(current)(value)
    raise ValueError(f"setting {name!r} must be like {current!r}, not {value!r}")


def check_ranges(settings: object, **ranges: tuple[float, float]) -> None:
    """Each named setting, or each number in it, must lie within its inclusive range."""
    for name, (low, high) in ranges.items():
        value = getattr(settings, name)
        if not all(low <= number <= high for number in (value if isinstance(value, tuple) else [value])):
            raise ValueError(f"setting {name!r} must be from {low:g} to {high:g}, not {value!r}")
