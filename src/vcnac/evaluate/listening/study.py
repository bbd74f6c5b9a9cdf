"""A listening test on disk: its trials, each listener's order through them, and the answers so far."""

import hashlib
import json
import random
import secrets
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from vcnac.evaluate.text import write_text

REFERENCE, LOW_ANCHOR, MID_ANCHOR = "hidden reference", "3.5 kHz anchor", "7 kHz anchor"


@dataclass(frozen=True)
class Trial:
    file: str
    condition: str
    stimuli: dict[str, str]  # For each system, a file in the work folder.


@dataclass
class Answers:
    """One listener's. Trials go by their place in the study, and ratings by system."""

    listener: str
    ratings: dict[int, dict[str, int]] = field(default_factory=dict)
    finished: list[int] = field(default_factory=list)


class Study:
    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out / "listening"
        try:
            plan = json.loads((self.folder / "plan.json").read_bytes())
        except FileNotFoundError:
            raise ValueError(f"{out} has no listening test; name a folder of audio to build one") from None
        self._secret, self.trials = plan["secret"], [Trial(**trial) for trial in plan["trials"]]

    @classmethod
    def create(cls, out: Path, trials: list[Trial]) -> Self:
        """A test that has answers is never replaced, since they would no longer match its trials."""
        if not trials:
            raise ValueError("no file could be used")
        folder = out / "listening"
        if not any(folder.glob("answers/*.json")):
            (folder / "answers").mkdir(parents=True, exist_ok=True)
            plan = {"secret": secrets.token_hex(), "trials": [asdict(trial) for trial in trials]}
            write_text(folder / "plan.json", json.dumps(plan, indent=1))
        study = cls(out)
        if study.trials != trials:
            raise ValueError(
                f"{out} has answers to a test of other audio or systems;"
                " leave out DIR to serve that test, or choose another --out"
            )
        return study

    def order(self, listener: str) -> list[tuple[int, list[str]]]:
        """Each trial's number with its systems, in an order that only the secret and the name decide."""
        rng = random.Random(f"{self._secret} {listener}")
        trials = rng.sample(list(enumerate(self.trials)), len(self.trials))
        return [(number, rng.sample(list(trial.stimuli), len(trial.stimuli))) for number, trial in trials]

    def answers(self, listener: str) -> Answers:
        path = self._answers_path(listener)
        return _read_answers(path) if path.exists() else Answers(listener)

    def all_answers(self) -> list[Answers]:
        return sorted(map(_read_answers, self.folder.glob("answers/*.json")), key=lambda a: a.listener)

    def save(self, answers: Answers) -> None:
        write_text(self._answers_path(answers.listener), json.dumps(asdict(answers), indent=1))

    def _answers_path(self, listener: str) -> Path:
        return self.folder / "answers" / f"{hashlib.sha256(listener.encode()).hexdigest()[:16]}.json"


def _read_answers(path: Path) -> Answers:
    try:
        stored = json.loads(path.read_bytes())
        ratings = {int(number): by_system for number, by_system in stored["ratings"].items()}
        return Answers(stored["listener"], ratings, stored["finished"])
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is damaged") from error
