"""The codecs under test, each named as KIND[:KBPS,...][@WHERE]."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from vcnac.evaluate.neural import Dac, Encodec, Mimi, Neural, Snac
from vcnac.evaluate.systems import Folder, Opus, System, Vcnac
from vcnac.model.shipped import FILE_NAME, SHIPPED

_NEURAL: dict[str, type[Neural]] = {"mimi": Mimi, "encodec": Encodec, "dac": Dac, "snac": Snac}
KINDS = ("vcnac", "vcnac-vbr", "opus", "opus-vbr", "opus-cbr", *_NEURAL, "folder")
_RATE = r"\d+\.?\d*"
_PATTERN = re.compile(rf"({'|'.join(KINDS)})(?::({_RATE}(?:,{_RATE})*))?(?:@(.+))?")


@dataclass(frozen=True)
class Choice:
    kind: str
    bitrate: float | None = None
    where: str | None = None

    @classmethod
    def parse(cls, text: str) -> list[Self]:
        """One for each bitrate. A bare path is a VCNAC model if it looks like one, else decoded files."""
        if match := _PATTERN.fullmatch(text):
            kind, bitrates, where = match.groups()
            return [cls(kind, float(rate) if rate else None, where) for rate in (bitrates or "").split(",")]
        if text in SHIPPED:
            if Path(text).exists():
                raise ValueError(
                    f"{text} names both a shipped model and a path here; write ./{text} or vcnac@{text}"
                )
            return [cls("vcnac", None, text)]
        if text and Path(text).exists():
            is_model = Path(text).is_file() or Path(text, FILE_NAME).exists()
            return [cls("vcnac" if is_model else "folder", None, text)]
        raise ValueError(
            f"{text!r} is neither a path nor KIND[:KBPS][@WHERE]; the kinds are {', '.join(KINDS)},"
            f" and the shipped models {', '.join(SHIPPED)}"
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
            if self.kind.startswith("vcnac"):
                return Vcnac(self.bitrate, self.where, device, vbr=self.kind == "vcnac-vbr")
            if self.kind == "folder":
                return Folder(self.bitrate, self.where)
            if self.kind in _NEURAL:
                return _NEURAL[self.kind](self.bitrate, self.where, device)
            if self.where:
                raise ValueError("Opus has no weights to choose")
            return Opus(self.bitrate, variable=self.kind != "opus-cbr")
        except (ValueError, OSError, RuntimeError) as error:
            raise ValueError(f"{self}: {error}") from error


def chosen_systems(
    model: str | None, bitrate: float | None, against: list[str], vbr: bool = False
) -> list[Choice]:
    """VCNAC first, then its peers."""
    peers = (choice for text in against for choice in Choice.parse(text))
    return list(dict.fromkeys([Choice("vcnac-vbr" if vbr else "vcnac", bitrate, model), *peers]))


def open_systems(choices: list[Choice], device: str | None) -> dict[Choice, System]:
    """All load before any work starts, so that a wrong name fails early."""
    return {choice: choice.open(device) for choice in choices}
