"""Screens the listeners, then averages the ratings of those who remain."""

from collections import defaultdict
from dataclasses import astuple, dataclass

import numpy as np

from vcnac.evaluate.listening.study import MID_ANCHOR, REFERENCE, Study
from vcnac.evaluate.plots import plot_ratings
from vcnac.evaluate.statistics import Mean
from vcnac.evaluate.text import counted, markdown_table, printable, write_csv

type Ratings = dict[str, dict[int, dict[str, int]]]
"""By listener, trial and system."""

TRANSPARENT = 90
MOST_SLIPS = 0.15
MOST_FOOLED = 0.25


@dataclass(frozen=True)
class Result:
    mean: Mean  # Of the listeners' own means, since one person's ratings are not independent.
    quartiles: list[float]  # Of all ratings.


def excluded_listeners(ratings: Ratings) -> dict[str, str]:
    """With the reason for each, by the post-screening rules of BS.1534."""
    fooled = defaultdict(list)
    for trials in ratings.values():
        for number, by_system in trials.items():
            fooled[number].append(by_system[MID_ANCHOR] > TRANSPARENT)
    # Where many listeners miss the anchor, the clip has too little treble for it to be a fair check.
    fair = {number for number, votes in fooled.items() if np.mean(votes) <= MOST_FOOLED}
    excluded = {}
    for listener, trials in ratings.items():
        slips = {
            f"the {REFERENCE} below": sum(r[REFERENCE] < TRANSPARENT for r in trials.values()),
            f"the {MID_ANCHOR} above": sum(
                r[MID_ANCHOR] > TRANSPARENT for n, r in trials.items() if n in fair
            ),
        }
        for slip, count in slips.items():
            if count / len(trials) > MOST_SLIPS:
                excluded[listener] = f"rated {slip} {TRANSPARENT} in {count} of {len(trials)} trials"
    return excluded


def results_of(study: Study, ratings: Ratings) -> dict[str, dict[str, Result]]:
    """By condition, then by system."""
    results: dict[str, dict[str, Result]] = defaultdict(dict)
    for condition in dict.fromkeys(trial.condition for trial in study.trials):
        heard = [
            [by_system for number, by_system in trials.items() if study.trials[number].condition == condition]
            for trials in ratings.values()
        ]
        for system in study.trials[0].stimuli if any(heard) else ():
            by_listener = [[by_system[system] for by_system in trials] for trials in heard if trials]
            quartiles = np.percentile(np.concatenate(by_listener), [25, 50, 75]).tolist()
            results[condition][system] = Result(Mean.of([float(np.mean(r)) for r in by_listener]), quartiles)
    return results


def analyse(study: Study) -> str:
    """Writes ratings.csv, results.csv and results.svg from the finished trials, and returns a summary."""
    ratings = {a.listener: {n: a.ratings[n] for n in a.finished} for a in study.all_answers() if a.finished}
    if not ratings:
        raise ValueError(f"nobody has finished a trial in {study.out} yet")
    excluded = excluded_listeners(ratings)
    results = results_of(study, {name: trials for name, trials in ratings.items() if name not in excluded})
    _write_ratings(study, ratings, excluded)
    table, plot = study.folder / "results.csv", study.folder / "results.svg"
    if not results:
        for outdated in (table, plot):
            outdated.unlink(missing_ok=True)
        reasons = "; ".join(f"{printable(listener)} {reason}" for listener, reason in excluded.items())
        raise ValueError(
            f"there are no results, since post-screening excluded every listener ({reasons});"
            f" their ratings are in {study.folder / 'ratings.csv'}"
        )
    rows = [
        (condition, system, result) for condition in results for system, result in results[condition].items()
    ]
    write_csv(
        table,
        ["condition", "system", "mean", "margin95", "listeners", "quartile1", "median", "quartile3"],
        [(condition, system, *astuple(result.mean), *result.quartiles) for condition, system, result in rows],
    )
    plot_ratings({c: {system: r.mean for system, r in results[c].items()} for c in results}, plot)
    lines = [f"{len(ratings) - len(excluded)} of {counted(len(ratings), 'listener')} passed post-screening."]
    lines += [f"Excluded {printable(listener)}: {reason}." for listener, reason in excluded.items()]
    cells = [(c, system, r.mean.text(1), f"{r.quartiles[1]:g}", str(r.mean.count)) for c, system, r in rows]
    return "\n".join(
        [*lines, "", markdown_table(["Condition", "System", "Mean", "Median", "Listeners"], cells)]
    )


def _write_ratings(study: Study, ratings: Ratings, excluded: dict[str, str]) -> None:
    rows = [
        (listener, study.trials[n].file, study.trials[n].condition, system, rating, excluded.get(listener))
        for listener, trials in ratings.items()
        for n, by_system in sorted(trials.items())
        for system, rating in sorted(by_system.items())
    ]
    headings = ["listener", "file", "condition", "system", "rating", "excluded"]
    write_csv(study.folder / "ratings.csv", headings, rows)
