"""A listening test on disk: its trials, each listener's order through them, and the answers so far."""

import hashlib
import json
import random
import secrets
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from vcnac.evaluate.text import write_text
from vcnac.storage.atomic import locked_folder

FOLDER = "listening"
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
    is_trained: bool = False
    rated_at: dict[int, dict[str, int]] = field(default_factory=dict)  # In ms, by the listener's clock.

    def rate(self, trial: int, system: str, rating: int, time: int) -> None:
        """The rating that was given last holds, in whatever order they arrive."""
        times = self.rated_at.setdefault(trial, {})
        if time > times.get(system, -1):
            times[system], self.ratings.setdefault(trial, {})[system] = time, rating


class Study:
    def __init__(self, out: Path) -> None:
        self.out, self.folder = out, out / FOLDER
        try:
            plan = json.loads((self.folder / "plan.json").read_bytes())
        except FileNotFoundError:
            raise ValueError(f"{out} has no listening test; name a folder of audio to build one") from None
        self._secret, self.trials = plan["secret"], [Trial(**trial) for trial in plan["trials"]]
        # Tells a page of this test from a page of another, without giving the orders away.
        self.plan_id = _digest(self._secret)

    @classmethod
    def create(cls, out: Path, trials: list[Trial]) -> Self:
        """The same trials keep their plan. A test that has answers is never replaced by other trials."""
        if not trials:
            raise ValueError("no file could be used")
        with suppress(ValueError):
            if (study := cls(out)).trials == trials:
                return study
        folder = out / FOLDER
        if any(folder.glob("answers/*.json")):
            raise ValueError(
                f"{out} has answers to a test of other audio or systems;"
                " name no audio to serve that test, or choose another folder"
            )
        (folder / "answers").mkdir(parents=True, exist_ok=True)
        plan = {"secret": secrets.token_hex(), "trials": [asdict(trial) for trial in trials]}
        write_text(folder / "plan.json", json.dumps(plan, indent=1))
        return cls(out)

    def order(self, listener: str, phase: str = "trials") -> list[tuple[int, list[str]]]:
        """Each trial's number with its systems, in an order that the secret, name and phase decide."""
        rng = random.Random(f"{self._secret} {phase} {listener_id(listener)}")
        trials = rng.sample(list(enumerate(self.trials)), len(self.trials))
        return [(number, rng.sample(list(trial.stimuli), len(trial.stimuli))) for number, trial in trials]

    def answers(self, listener: str) -> Answers:
        """Under the name as it was first written."""
        theirs = (a for a in self.all_answers() if listener_id(a.listener) == listener_id(listener))
        return next(theirs, Answers(listener))

    def all_answers(self) -> list[Answers]:
        return sorted(map(_read_answers, self.folder.glob("answers/*.json")), key=lambda a: a.listener)

    def save(self, answers: Answers) -> None:
        path = self.folder / "answers" / f"{_digest(answers.listener)}.json"
        write_text(path, json.dumps(asdict(answers), indent=1))


@contextmanager
def held_study(out: Path, trials: list[Trial]) -> Iterator[Study]:
    """For one server at a time. Under a plan that a second had replaced, the first would misfile ratings."""
    with locked_folder(out / FOLDER):
        yield Study.create(out, trials)


def listener_id(name: str) -> str:
    """The same for names that differ only in case, spacing or the coding of their letters."""
    return _digest(" ".join(unicodedata.normalize("NFKC", name).casefold().split()))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _read_answers(path: Path) -> Answers:
    try:
        answers = Answers(**json.loads(path.read_bytes()))
        answers.ratings, answers.rated_at = (
            {int(number): by_system for number, by_system in by_trial.items()}
            for by_trial in (answers.ratings, answers.rated_at)
        )
        return answers
    except (ValueError, TypeError, AttributeError) as error:
        raise ValueError(f"{path} is damaged") from error
