"""Per-file scores, gathered into tables of means."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np

from vcnac.evaluate.choices import Choice
from vcnac.evaluate.metrics import METRICS
from vcnac.evaluate.scoring import Evaluation, ScoredFile
from vcnac.evaluate.statistics import CodebookUse, Mean
from vcnac.evaluate.text import markdown_table, printable


@dataclass
class Table:
    """One part, such as the rear pair, of a group of files."""

    part: str
    files: int
    means: dict[Choice, dict[str, Mean]] = field(default_factory=dict)
    missing: dict[str, set[str]] = field(default_factory=dict)  # The metrics that each reason affects.

    @property
    def metrics(self) -> list[str]:
        return [name for name in METRICS if any(name in row for row in self.means.values())]

    def cell(self, system: Choice, metric: str) -> str:
        if (mean := self.means[system].get(metric)) is None:
            return "missing"
        return mean.text(METRICS[metric].digits) + (f" (n={mean.count})" if mean.count < self.files else "")

    def notes(self) -> list[str]:
        return [
            f"Missing for {', '.join(METRICS[name].title for name in METRICS if name in names)}:"
            f" {printable(reason)}."
            for reason, names in self.missing.items()
        ]

    def markdown(self, metrics: list[str]) -> str:
        rows = [[str(system), *(self.cell(system, name) for name in metrics)] for system in self.means]
        return markdown_table(["System", *(METRICS[name].heading for name in metrics)], rows)


@dataclass(frozen=True)
class Group:
    """Files of one layout in one of the input's top folders."""

    folder: str
    layout: str
    files: list[ScoredFile]
    tables: list[Table]

    @property
    def title(self) -> str:
        count = f"{len(self.files)} file{'s' * (len(self.files) > 1)} in {self.layout}"
        return f"{printable(self.folder)}: {count}" if self.folder else count


def summarise(files: list[ScoredFile], pool: bool = False) -> list[Group]:
    """With `pool`, folders make no difference."""
    grouped = defaultdict(list)
    for file in files:
        *folders, _ = PurePosixPath(file.name).parts
        grouped[folders[0] if folders and not pool else "", file.layout.name].append(file)
    return [
        Group(folder, layout, members, [table_of(members, part) for part in members[0].parts])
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
    return table


def summary_text(groups: list[Group]) -> str:
    blocks = []
    for group in groups:
        for table in group.tables:
            blocks.append(group.title + ("" if table.part == "all" else f", {table.part}"))
            blocks += [table.markdown(table.metrics)] if table.metrics else []
            blocks += ["\n".join(table.notes())] if table.missing else []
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
