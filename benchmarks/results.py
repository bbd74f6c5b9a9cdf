"""Scores our models beside Opus, and rewrites the plot and marked tables of the README and docs/results.md.

python benchmarks/results.py AUDIO CACHE [MODEL ...]

docs/results.md lists the folders in AUDIO. CACHE keeps each score, so a rerun does only what is new. A MODEL
is a name or a path, and the others are compared with the first. By default they are the shipped ones.
The page gets the scores at a few rates and Opus's equal rates. All are printed.
"""

import re
import sys
from importlib.metadata import version
from pathlib import Path

from tqdm import tqdm

import vcnac
from vcnac.dsp.rates import codebooks_for
from vcnac.evaluate.choices import Choice, open_systems
from vcnac.evaluate.metrics import MEASURED, METRICS
from vcnac.evaluate.plots import plot_rates
from vcnac.evaluate.scoring import Evaluation
from vcnac.evaluate.summary import FileGroup, Table, summarise
from vcnac.evaluate.text import markdown_table
from vcnac.evaluate.workspace import Workspace
from vcnac.model.shipped import DEFAULT, SHIPPED

ROOT = Path(__file__).parents[1]
OUR_RATES = (7.85, 4, 6, 12, 24, 48, 96)  # Peers are set against the first.
TABLES = [  # The sets that share a table, and what our models and Opus are asked for on them.
    ({"speech16": "Speech, 16 kHz", "speech48": "Speech, 48 kHz"}, OUR_RATES, (8, 9, 10, 12, 16, 24)),
    (
        {"music": "Stereo music", "effects": "Effects", "hard": "Hard sounds"},
        OUR_RATES,
        (8, 12, 16, 20, 24, 32, 48, 96),
    ),
    ({"dialogue": "5.1 dialogue", "surround": "5.1 film"}, OUR_RATES, (16, 24, 32, 48, 64, 96)),
    ({"unseen-speech": "Unseen speech", "unseen-music": "Unseen music"}, (7.85, 24), (9, 12, 16, 24, 32, 48)),
]
OUR_RATES_SHOWN, OPUS_RATES_SHOWN = (4, 7.85, 24, 48, 96), (12, 16, 24, 48, 96)
TITLES = {name: title for titles, *_ in TABLES for name, title in titles.items()}
OTHER_MODES, OTHER_MODE_SETS = (("vcnac", 2.45), ("vcnac-vbr", 7.85)), ("speech16", "speech48", "music")
MIMI, MIMI_SETS = (Choice("mimi", 1.1), Choice("mimi", 4.4)), ("speech16", "speech48")
SPEECH_SETS = ("speech16", "speech48", "dialogue", "unseen-speech")
GENERAL_METRICS, SPEECH_METRICS = ("si_sdr", "zimtohrli"), ("pesq", "distill_mos")
PLOTS = [
    ("speech16", "pesq"),
    ("speech48", "zimtohrli"),
    ("speech48", "distill_mos"),
    ("music", "zimtohrli"),
    ("music", "si_sdr"),
    ("dialogue", "zimtohrli"),
]


def scored(audio: Path, cache: Path, choices: list[Choice]) -> FileGroup:
    kept = {"dropped", *GENERAL_METRICS, *(SPEECH_METRICS if audio.name in SPEECH_SETS else ())}
    workspace = Workspace(audio, cache)
    evaluation = Evaluation(workspace, open_systems(choices, "cpu"), skip=set(MEASURED) - kept)
    for name in tqdm(workspace.names, audio.name, disable=None):
        evaluation.add(name)
    if evaluation.failures:
        sys.exit("\n".join(map(str, evaluation.failures)))
    (group,) = summarise(evaluation.files)
    for metric in kept - {"dropped"}:
        if (table := table_with(group, metric)) is None or any(metric in m for m in table.missing.values()):
            sys.exit("\n".join(note for table in group.tables for note in table.notes()))
    return group


def table_with(group: FileGroup, metric: str) -> Table | None:
    """That of all channels, or for speech in 5.1 the centre's."""
    return next((table for table in group.tables if metric in table.metrics), None)


def label(system: Choice) -> str:
    name = Path(system.where).stem if system.where else system.kind.title()
    rate = f" {system.bitrate:g}" if system.bitrate else ""
    return name + rate + ", variable" * (system.kind == "vcnac-vbr")


def scores_cell(group: FileGroup, system: Choice) -> str:
    if system in group.tables[0].dropping:
        return "drops a channel"
    figures = [
        f"{table.means[system][metric].value:.{METRICS[metric].digits}f}"
        for metric in GENERAL_METRICS + SPEECH_METRICS
        if (table := table_with(group, metric))
    ]
    return f"{' / '.join(figures)} at {group.tables[0].means[system]['bitrate'].value:.1f}"


def scores_table(groups: dict[str, FileGroup], shown: list[Choice] | None = None) -> str:
    measured = next(iter(groups.values())).tables[0].means
    systems = [system for system in shown or measured if system in measured]
    rows = [[label(system), *(scores_cell(group, system) for group in groups.values())] for system in systems]
    return markdown_table(["Asked for, kbit/s", *map(TITLES.get, groups)], rows)


def equal_rates_table(groups: dict[str, FileGroup], peer: Choice) -> str:
    def cell(group: FileGroup, metric: str) -> str:
        rate = (table := table_with(group, metric)) and group.equal_rate(peer, metric, table.part)
        return rate.text() if rate else ""

    metrics = ("zimtohrli", *SPEECH_METRICS, "si_sdr")
    rows = [[TITLES[name], *(cell(group, metric) for metric in metrics)] for name, group in groups.items()]
    headings = [f"{label(peer)}, kbit/s", *(f"By {METRICS[name].title.split()[0]}" for name in metrics)]
    return markdown_table(headings, [row for row in rows if any(row[1:])])


def side_table(audio: str, cache: str, sets: tuple[str, ...], choices: list[Choice]) -> str:
    return scores_table({name: scored(Path(audio, name), Path(cache), choices) for name in sets})


def rewrite(page: Path, parts: dict[str, str]) -> None:
    marked = re.compile(r"(<!-- ([\w-]+) -->\n).*?(<!-- /\2 -->)", re.DOTALL)
    page.write_text(marked.sub(lambda m: f"{m[1]}{parts[m[2]]}\n{m[3]}", page.read_text("utf-8")), "utf-8")


def main(audio: str, cache: str, *models: str) -> None:
    codecs = {model: vcnac.load(model, "cpu") for model in models or (DEFAULT, *SHIPPED)}
    ours = [
        Choice("vcnac", rate, model)
        for model, codec in codecs.items()
        for rate in OUR_RATES
        if codebooks_for(rate) <= codec.model.max_codebooks
    ]
    groups = {}
    for titles, our_rates, opus_rates in TABLES:
        for name in titles:
            choices = [choice for choice in ours if choice.bitrate in our_rates]
            choices += [Choice("opus", rate) for rate in opus_rates]
            groups[name] = scored(Path(audio, name), Path(cache), choices)
    plots = [(f"{TITLES[name]}: {METRICS[m].title}", groups[name].tables[0], m) for name, m in PLOTS]
    plot_rates(plots, ROOT / "docs/results.svg", columns=2)
    equal_rates = [equal_rates_table(groups, peer) for peer in reversed(groups["music"].peers)]
    ids = (f"{Path(model).stem} is `{codec.model_id}`" for model, codec in codecs.items())
    packages = (f"{name} {version(name)}" for name in ("av", "distillmos", "pesq", "zimtohrli"))
    shown = [
        *(Choice("vcnac", rate, ours[0].where) for rate in OUR_RATES_SHOWN),
        *(Choice("vcnac", OUR_RATES[0], model) for model in list(codecs)[1:]),
        *(Choice("opus", rate) for rate in OPUS_RATES_SHOWN),
    ]
    tables = [{name: groups[name] for name in titles} for titles, *_ in TABLES]
    print(*equal_rates, *map(scores_table, tables), sep="\n\n")
    other_modes = [Choice(kind, rate, ours[0].where) for kind, rate in OTHER_MODES]
    beside_mimi = [Choice("vcnac", rate, ours[0].where) for rate in (2.45, 4)]
    parts = {
        "opus": equal_rates[0],
        "scores": "\n\n".join(scores_table(table, shown) for table in tables),
        "other-modes": side_table(audio, cache, OTHER_MODE_SETS, other_modes),
        "mimi": side_table(audio, cache, MIMI_SETS, [*beside_mimi, *MIMI]),
        "setup": f"Model {'; '.join(ids)}. Packages: {', '.join(packages)}.",
    }
    for page in ("README.md", "docs/results.md"):
        rewrite(ROOT / page, parts)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
