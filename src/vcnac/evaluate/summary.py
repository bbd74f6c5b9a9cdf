"""Per-file scores, gathered into tables of means."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import PurePosixPath

import numpy as np

from vcnac.evaluate.choices import Choice
from vcnac.evaluate.metrics import METRICS
from vcnac.evaluate.scoring import Evaluation, ScoredFile
from vcnac.evaluate.statistics import CodebookUse, EqualRate, Mean
from vcnac.evaluate.text import counted, markdown_table, printable

MIN_FILES = 5
"""For an equal rate. A bootstrap over fewer has too few outcomes to give an interval."""


@dataclass
class Table:
    """One part, such as the rear pair, of a group of files."""

    part: str
    files: int
    means: dict[Choice, dict[str, Mean]] = field(default_factory=dict)
    missing: dict[str, set[str]] = field(default_factory=dict)  # The metrics that each reason affects.
    dropping: list[Choice] = field(default_factory=list)  # The systems that return a channel silent.

    @property
    def metrics(self) -> list[str]:
        shown = (name for name in METRICS if name != "dropped" or self.dropping)
        return [name for name in shown if any(name in row for row in self.means.values())]

    @property
    def qualities(self) -> list[str]:
        """The metrics that are worth a curve. SI-SNR's would repeat SI-SDR's."""
        return [n for n in self.metrics if METRICS[n].higher_is_better is not None and n != "si_snr"]

    def curve(self, family: Choice) -> list[Choice]:
        """A codec's settings that can be compared by bitrate, cheapest first."""
        rated = [s for s, row in self.means.items() if s.family == family and "bitrate" in row]
        return sorted(
            (s for s in rated if s not in self.dropping), key=lambda s: self.means[s]["bitrate"].value
        )

    def best(self, name: str) -> list[Choice]:
        """To the digits shown, among means of all the files. Nobody is best where all are level."""
        metric = METRICS[name]
        whole = {
            s: row[name] for s, row in self.means.items() if name in row and row[name].count == self.files
        }
        values = {system: round(mean.value, metric.digits) for system, mean in whole.items()}
        if metric.higher_is_better is None or len(set(values.values())) < 2:
            return []
        top = (max if metric.higher_is_better else min)(values.values())
        return [system for system, value in values.items() if value == top]

    def cell(self, system: Choice, metric: str) -> str:
        if (mean := self.means[system].get(metric)) is None:
            return "missing"
        return mean.text(METRICS[metric].digits) + (f" (n={mean.count})" if mean.count < self.files else "")

    def notes(self) -> list[str]:
        notes = [
            f"Missing for {', '.join(METRICS[name].title for name in METRICS if name in names)}: {reason}"
            for reason, names in self.missing.items()
        ]
        if self.dropping:
            systems = ", ".join(map(str, self.dropping))
            notes.append(f"Left out of plots and equal rates, for dropping channels: {systems}")
        return list(map(printable, notes))

    def markdown(self) -> str:
        rows = [[str(system), *(self.cell(system, name) for name in self.metrics)] for system in self.means]
        return markdown_table(["System", *(METRICS[name].heading for name in self.metrics)], rows)


@dataclass(frozen=True)
class FileGroup:
    """Files of one layout in one of the input's top folders."""

    folder: str
    layout: str
    files: list[ScoredFile]
    tables: list[Table]

    @property
    def title(self) -> str:
        count = f"{counted(len(self.files), 'file')} in {self.layout}"
        return f"{printable(self.folder)}: {count}" if self.folder else count

    @property
    def ours(self) -> Choice:
        """The system under test."""
        return next(iter(self.tables[0].means))

    @property
    def peers(self) -> list[Choice]:
        """The other codecs, without their bitrates."""
        families = dict.fromkeys(system.family for system in self.tables[0].means)
        return [family for family in families if family != self.ours.family]

    def equal_rate(self, peer: Choice, metric: str, part: str = "all") -> EqualRate | None:
        """The bitrate at which `peer` equals ours, if there is enough to go on."""
        if self.ours in self.tables[0].dropping or len(curve := self.tables[0].curve(peer)) < 2:
            return None
        scores, bitrates = (
            self._figures([self.ours, *curve], part, metric),
            self._figures(curve, "all", "bitrate"),
        )
        whole = ~np.isnan(np.hstack([scores, bitrates])).any(axis=1)
        leads = (scores[:, 1:] - scores[:, :1]) * (1 if METRICS[metric].higher_is_better else -1)
        return EqualRate.of(leads[whole], bitrates[whole]) if whole.sum() >= MIN_FILES else None

    @cached_property
    def equal_rates(self) -> dict[Choice, dict[str, EqualRate]]:
        """All that there are, by peer and then by metric."""
        found: dict[Choice, dict[str, EqualRate]] = {}
        for peer, metric in product(self.peers, self.tables[0].qualities):
            if rate := self.equal_rate(peer, metric):
                found.setdefault(peer, {})[metric] = rate
        return found

    @property
    def equal_rates_title(self) -> str:
        return f"The bitrate at which each peer equals {printable(self.ours)}, with a 95% interval"

    def equal_rate_rows(self) -> list[list[str]]:
        """Headings first."""
        peers = self.equal_rates
        rows = [
            [METRICS[name].title, *(row[name].text() if name in row else "missing" for row in peers.values())]
            for name in self.tables[0].qualities
        ]
        return [["By", *(f"{printable(peer)}, kbit/s" for peer in peers)], *rows]

    def _figures(self, systems: list[Choice], part: str, metric: str) -> np.ndarray:
        """[files, systems], with NaN where there is none."""
        rows = [[file.scores[system][part].get(metric, "") for system in systems] for file in self.files]
        return np.array([[np.nan if isinstance(score, str) else score for score in row] for row in rows])


def summarise(files: list[ScoredFile], pool: bool = False) -> list[FileGroup]:
    """With `pool`, folders make no difference."""
    grouped = defaultdict(list)
    for file in files:
        *folders, _ = PurePosixPath(file.name).parts
        grouped[folders[0] if folders and not pool else "", file.layout.name].append(file)
    return [
        FileGroup(folder, layout, members, [table_of(members, part) for part in members[0].parts])
        for (folder, layout), members in grouped.items()
    ]


def table_of(files: list[ScoredFile], part: str) -> Table:
    table = Table(part, len(files))
    for system in files[0].scores:
        figures = defaultdict(list)
        for file in files:
            for metric, score in file.scores[system][part].items():
                if isinstance(score, str):
                    table.missing.setdefault(score, set()).add(metric)
                else:
                    figures[metric].append(score)
        table.means[system] = {metric: Mean.of(values) for metric, values in figures.items()}
        table.dropping += [system] if any(figures.get("dropped", [])) else []
    return table


def summary_text(groups: list[FileGroup]) -> str:
    blocks = []
    for group in groups:
        for table in group.tables:
            blocks.append(group.title + ("" if table.part == "all" else f", {table.part}"))
            blocks += [table.markdown()] if table.metrics else []
            blocks += ["\n".join(table.notes())] if table.notes() else []
            if table.part == "all" and group.equal_rates:
                headings, *rows = group.equal_rate_rows()
                blocks += [group.equal_rates_title, markdown_table(headings, rows)]
    return "\n\n".join(
        [*blocks, "Means ±95% intervals; n is given where a mean covers fewer than all files."]
    )


def codebook_use(evaluation: Evaluation) -> dict[Choice, list[CodebookUse]]:
    """Over all files together, for the systems that have tokens."""
    use = {}
    for choice, system in evaluation.systems.items():
        tokens = [file.decoded[choice].tokens() for file in evaluation.files if choice in file.decoded]
        if tokens and system.codebook_sizes:
            joined = [np.concatenate(rows) for rows in zip(*tokens, strict=True)]
            use[choice] = list(map(CodebookUse.of, joined, system.codebook_sizes))
    return use
