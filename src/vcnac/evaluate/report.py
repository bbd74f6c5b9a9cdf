"""Writes an evaluation as spreadsheets and a page that needs no network."""

from dataclasses import astuple, fields
from pathlib import Path

from vcnac.evaluate.metrics import METRICS
from vcnac.evaluate.plots import SPECTROGRAM_RANGE_DB, plot_rates, plot_spectrogram
from vcnac.evaluate.scoring import Evaluation
from vcnac.evaluate.statistics import CodebookUse
from vcnac.evaluate.summary import FileGroup, codebook_use, table_of
from vcnac.evaluate.text import render_page, write_csv, write_text
from vcnac.evaluate.workspace import WORK_FOLDER


def write_report(evaluation: Evaluation, groups: list[FileGroup]) -> Path:
    """Returns the page's path."""
    out, codebooks = evaluation.workspace.out, codebook_use(evaluation)
    _write_scores(evaluation, out / "scores.csv")
    _write_means(groups, out / "summary.csv")
    _write_equal_rates(groups, out / "equal-rates.csv")
    write_csv(
        out / "codebooks.csv",
        ["system", "codebook", *(field.name for field in fields(CodebookUse))],
        [(system, i, *astuple(use)) for system, uses in codebooks.items() for i, use in enumerate(uses)],
    )
    shown = {name for group in groups for table in group.tables for name in table.metrics}
    page = render_page(
        "report.html",
        groups=[(group, _draw(group, number, out)) for number, group in enumerate(groups, 1)],
        titles=[group.title for group in groups],
        codebooks=codebooks,
        failures=evaluation.failures,
        metrics={name: metric for name, metric in METRICS.items() if name in shown},
        range_db=SPECTROGRAM_RANGE_DB,
        table_of=table_of,
        work=WORK_FOLDER,
    )
    write_text(out / "index.html", page)
    return out / "index.html"


def _write_scores(evaluation: Evaluation, path: Path) -> None:
    rows: list[tuple[object, ...]] = [
        (file.name, system, part, metric, *((None, score) if isinstance(score, str) else (score, None)))
        for file in evaluation.files
        for system, parts in file.scores.items()
        for part, scores in parts.items()
        for metric, score in scores.items()
    ]
    rows += [(f.name, None, None, None, None, f.reason) for f in evaluation.failures if not f.system]
    write_csv(path, ["file", "system", "part", "metric", "value", "missing"], rows)


def _write_means(groups: list[FileGroup], path: Path) -> None:
    rows = [
        (group.folder, group.layout, system, table.part, metric, *astuple(mean))
        for group in groups
        for table in group.tables
        for system, means in table.means.items()
        for metric, mean in means.items()
    ]
    write_csv(path, ["folder", "layout", "system", "part", "metric", "mean", "margin95", "files"], rows)


def _write_equal_rates(groups: list[FileGroup], path: Path) -> None:
    rows = [
        (group.folder, group.layout, peer, metric, *astuple(rate))
        for group in groups
        for peer, rates in group.equal_rates.items()
        for metric, rate in rates.items()
    ]
    headings = ["folder", "layout", "peer", "metric", "bitrate", "low95", "high95", "lowest", "highest"]
    write_csv(path, headings, rows)


def _draw(group: FileGroup, number: int, out: Path) -> dict[str, str]:
    """Draws the spectrograms that are new and a plot for each metric, and returns the plots' names."""
    for file in group.files:
        for wav in (file.wav, *(decoded.wav for decoded in file.decoded.values())):
            if not wav.with_suffix(".jpg").exists():
                plot_spectrogram(file.wav, wav, wav.with_suffix(".jpg"))
    table = group.tables[0]
    plots = {metric: f"plots/{number}-{metric}.svg" for metric in table.qualities}
    (out / "plots").mkdir(exist_ok=True)
    for metric, name in plots.items():
        plot_rates([(METRICS[metric].heading, table, metric)], out / name)
    return plots
