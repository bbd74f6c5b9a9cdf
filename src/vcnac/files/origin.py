"""Which source a .vcn file was made from, and how, so that only what has changed need be coded again."""

import hashlib
import json
import os
from base64 import b64encode
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from vcnac import container
from vcnac.files.stems import find_stems

KEY = "source"
"""In the header's details."""


class UnrelatedOutputError(ValueError):
    """An output that is not known to have been made from its source."""


class SourceDigests(NamedTuple):
    """Digests. A time and a size would miss an edit that keeps both, as a tagger's can."""

    place: str
    content: str
    settings: str


def origin_of(source: Path, target: Path, settings: dict[str, object]) -> SourceDigests:
    """`settings` is all that decides the output. Unset ones do not count, so a new one outdates no file."""
    chosen = json.dumps(
        {name: value for name, value in settings.items() if value}, sort_keys=True, default=attrgetter("name")
    )
    content = b""
    for path in find_stems(source) if source.is_dir() else [source]:
        with path.open("rb") as file:
            content += hashlib.file_digest(file, "sha256").digest()
    place = source.resolve() if source.is_dir() else source.parent.resolve() / source.name
    with suppress(ValueError):  # On Windows, no relative path leads to another drive.
        place = Path(os.path.relpath(place, target.resolve().parent))
    return SourceDigests(
        _digest(os.fsencode(place.as_posix()), 6), _digest(content, 12), _digest(chosen.encode(), 6)
    )


def is_up_to_date(target: Path, origin: SourceDigests) -> bool:
    """False only if `target` may be replaced: it is an older or a damaged coding of that source."""
    with target.open("rb") as file:
        try:
            earlier = SourceDigests(*container.Reader(file).header.details[KEY])
        except (ValueError, TypeError, KeyError):
            raise UnrelatedOutputError(
                f"{target} exists, and does not say that it was made from this"
            ) from None
        if earlier.place != origin.place and earlier.content != origin.content:
            raise UnrelatedOutputError(f"{target} exists, and was made from another source")
        file.seek(0)
        try:
            container.describe(file)
        except ValueError:
            file.seek(0)
            if len(container.split_joined(file.read())) > 1:
                raise UnrelatedOutputError(
                    f"{target} exists, and has another recording joined to it"
                ) from None
            return False
    return (earlier.content, earlier.settings) == (origin.content, origin.settings)


def _digest(data: bytes, size: int) -> str:
    return b64encode(hashlib.sha256(data).digest()[:size]).decode()
