"""Frozen dataclasses from stored or hand-written tables, checked against their annotations."""

import json
import tomllib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


def read_toml(path: Path) -> dict[str, object]:
    data = path.read_bytes()
    try:
        # Notepad may start the file with a byte-order mark, and PowerShell writes UTF-16.
        return tomllib.loads(data.decode(json.detect_encoding(data)))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is not a UTF-8 TOML file: {error}") from error


def updated[Settings: DataclassInstance](settings: Settings, table: object, prefix: str = "") -> Settings:
    """`settings` with the values in `table`. An unknown name, a wrong type or a bad value fails by name."""
    try:
        result = msgspec.convert(_overlaid(asdict(settings), table, prefix), type(settings))
    except msgspec.ValidationError as error:
        if error.__cause__:  # from a __post_init__, which names the settings itself
            raise error.__cause__ from None
        reason, _, path = str(error).partition(" - at `$.")
        name = (prefix + path).rstrip("`.") or "config"
        raise ValueError(f"setting {name!r} is wrong. {reason.replace('`', '')}") from error
    _overlaid(asdict(result), table, prefix)  # for the names in a table that was None before
    return result


def _overlaid(current: object, table: object, prefix: str) -> object:
    if not (isinstance(current, dict) and isinstance(table, Mapping)):
        return table
    if unknown := [name for name in table if name not in current]:
        raise ValueError(
            f"unknown setting {prefix + unknown[0]!r}; the settings there are {', '.join(current)}"
        )
    return current | {name: _overlaid(current[name], table[name], f"{prefix}{name}.") for name in table}
