"""The codecs under test, each named as KIND[:KBPS][@WHERE]."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vcnac.evaluate.neural import Dac, Encodec, Mimi, Neural, Snac
from vcnac.evaluate.systems import Folder, Opus, System, Vcnac
from vcnac.model.shipped import FILE_NAME

_NEURAL: dict[str, type[Neural]] = {"mimi": Mimi, "encodec": Encodec, "dac": Dac, "snac": Snac}
KINDS = ("vcnac", "opus", "opus-vbr", *_NEURAL, "folder")
_PATTERN = re.compile(rf"({'|'.join(KINDS)})(?::(\d+\.?\d*))?(?:@(.+))?")


@dataclass(frozen=True)
class Choice:
    kind: str
    bitrate: float | None = None
    where: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """A bare path is a VCNAC model if it looks like one, and otherwise a folder of decoded files."""
        if match := _PATTERN.fullmatch(text):
            return cls(match[1], float(match[2]) if match[2] else None, match[3])
        if text and Path(text).exists():
            is_model = Path(text).is_file() or Path(text, FILE_NAME).exists()
            return cls("vcnac" if is_model else "folder", None, text)
        raise ValueError(
            f"{text!r} is neither a path nor KIND[:KBPS][@WHERE]; the kinds are {', '.join(KINDS)}"
        )

    @property
    def family(self) -> "Choice":
        """What this shares with the same codec at other bitrates."""
        return Choice(self.kind, None, self.where)

    def __str__(self) -> str:
        bitrate = "" if self.bitrate is None else f":{self.bitrate:g}"
        return self.kind + bitrate + (f"@{self.where}" if self.where else "")

    def open(self, device: str | None = None) -> System:
        try:
            if self.bitrate == 0:
                raise ValueError("the bitrate must be more than 0")
            if self.kind == "vcnac":
                return Vcnac(self.bitrate, self.where, device)
            if self.kind == "folder":
                return Folder(self.bitrate, self.where)
            if self.kind in _NEURAL:
                return _NEURAL[self.kind](self.bitrate, self.where, device)
            if self.where:
                raise ValueError("Opus has no weights to choose")
            return Opus(self.bitrate, variable=self.kind == "opus-vbr")
        except (ValueError, OSError, RuntimeError) as error:
            raise ValueError(f"{self}: {error}") from error


def open_systems(
    model: Path | None, bitrate: float | None, against: list[str], device: str | None
) -> dict[Choice, System]:
    """VCNAC first, then its peers. All load before any work starts, so that a wrong name fails early."""
    choices = [Choice("vcnac", bitrate, str(model) if model else None), *map(Choice.parse, against)]
    return {choice: choice.open(device) for choice in dict.fromkeys(choices)}
