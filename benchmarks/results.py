"""Scores the shipped weights, and rewrites the marked tables in docs/results.md and its plot.

python benchmarks/results.py DEV HELD_OUT REPORTS

docs/results.md lists the folders in DEV and HELD_OUT. REPORTS keeps each score, so a rerun is quick.
"""

import re
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

import vcnac
from vcnac.evaluate.choices import Choice
from vcnac.evaluate.metrics import METRICS
from vcnac.evaluate.plots import plot_rates
from vcnac.evaluate.scoring import Evaluation
from vcnac.evaluate.summary import Group, Table, summarise
from vcnac.evaluate.text import markdown_table
from vcnac.evaluate.workspace import Workspace

DOCS = Path(__file__).parents[1] / "docs"
PEERS = ["opus:6", "opus:8", "opus:12", "opus:16", "opus:24", "opus:48", "mimi"]
RATES = ["vcnac:2.5", "vcnac:4", "vcnac:6", "vcnac", "vcnac:12", "vcnac:16", "vcnac:24"]
DETAILED = ["vcnac", "opus:12", "opus:16", "opus:24", "mimi"]
TITLES = {
    "speech16": "Speech, 16 kHz",
    "speech48": "Speech, 48 kHz",
    "music": "Stereo music",
    "effects": "Effects",
    "surround": "5.1 film",
}
PLOTS = [
    ("speech16", "pesq"),
    ("speech48", "pesq"),
    ("speech48", "zimtohrli"),
    ("music", "zimtohrli"),
    ("music", "si_sdr"),
    ("surround", "zimtohrli"),
]


def scored(audio: Path, report: Path, names: list[str], skip: Sequence[str] = ()) -> dict[str, Group]:
    workspace = Workspace(audio, report)
    systems = {choice: choice.open("cpu") for choice in map(Choice.parse, names)}
    evaluation = Evaluation(workspace, systems, ["speech*", "voices"], skip)
    for name in workspace.names:
        evaluation.add(name)
    if evaluation.failures:
        sys.exit("\n".join(map(str, evaluation.failures)))
    return {group.folder: group for group in summarise(evaluation.files)}


def label(system: Choice) -> str:
    if system.kind == "mimi":
        return "Mimi, 4.4 a channel"
    if system == Choice("vcnac"):
        return "**VCNAC 7.85**"
    return f"{'VCNAC' if system.kind == 'vcnac' else 'Opus'} {system.bitrate:g}"


def cell(table: Table, system: Choice) -> str:
    means = table.means[system]
    shown = (name for name in ("si_sdr", "zimtohrli", "pesq") if name in means)
    return " / ".join(f"{means[name].value:.{METRICS[name].digits}f}" for name in shown)


def summary(groups: dict[str, Group]) -> str:
    tables = [groups[name].tables[0] for name in TITLES]
    rows = [[label(system), *(cell(table, system) for table in tables)] for system in tables[0].means]
    return markdown_table(["Codec, kbit/s", *TITLES.values()], rows)


def details(groups: dict[str, Group]) -> str:
    blocks = []
    for group in groups.values():
        blocks.append(f"### {group.title}")
        for table in group.tables:
            if metrics := [name for name in table.metrics if name not in ("speed", "si_snr")]:
                blocks += [] if table.part == "all" else [f"#### {table.part.capitalize()}"]
                blocks += [table.markdown(metrics), *table.notes()]
    return "\n\n".join(blocks)


def main(dev: Path, held_out: Path, reports: Path) -> None:
    detailed = scored(dev, reports / "dev", DETAILED)
    curves = scored(dev, reports / "dev", RATES + PEERS, skip=["visqol", "mel", "stft", "stoi"])
    plots = [
        (f"{TITLES[name]}: {METRICS[metric].title}", curves[name].tables[0], metric) for name, metric in PLOTS
    ]
    plot_rates(plots, DOCS / "results.svg", columns=3)
    packages = (f"{name} {version(name)}" for name in ("av", "pesq", "pystoi", "visqol-python", "zimtohrli"))
    parts = {
        "summary": summary(curves),
        "setup": f"The model is `{vcnac.load(device='cpu').model_id}`. Packages: {', '.join(packages)}.",
        "held-out": details(scored(held_out, reports / "held-out", ["vcnac", "opus:16", "opus:24"])),
        "details": details({name: detailed[name] for name in TITLES}),
    }
    page = (DOCS / "results.md").read_text("utf-8")
    for name, text in parts.items():
        before, _, after = re.split(f"<!-- /?{name} -->", page)
        page = f"{before}<!-- {name} -->\n{text}\n<!-- /{name} -->{after}"
    (DOCS / "results.md").write_text(page, "utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
