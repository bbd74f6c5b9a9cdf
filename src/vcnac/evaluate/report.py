"""Writes an evaluation as spreadsheets and a page that needs no network."""

from dataclasses import astuple, fields
from pathlib import Path

from vcnac.evaluate.metrics import METRICS
from vcnac.evaluate.plots import plot_rates, plot_spectrogram, quality_panels
from vcnac.evaluate.scoring import Evaluation
from vcnac.evaluate.statistics import CodebookUse
from vcnac.evaluate.summary import Group, codebook_use, table_of
from vcnac.evaluate.text import render_page, write_csv, write_text
from vcnac.evaluate.workspace import WORK_FOLDER


def write_report(evaluation: Evaluation, groups: list[Group]) -> Path:
    """Returns the page's path."""
    out, codebooks = evaluation.workspace.out, codebook_use(evaluation)
    _write_scores(evaluation, out / "scores.csv")
    _write_means(groups, out / "summary.csv")
    write_csv(
        out / "codebooks.csv",
        ["system", "codebook", *(field.name for field in fields(CodebookUse))],
        [(system, i, *astuple(use)) for system, uses in codebooks.items() for i, use in enumerate(uses)],
    )
    page = render_page(
        "report.html",
        groups=zip(groups, _draw(groups, out), strict=True),
        titles=[group.title for group in groups],
        codebooks=codebooks,
        failures=evaluation.failures,
        metrics=METRICS,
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


def _write_means(groups: list[Group], path: Path) -> None:
    rows = [
        (group.folder, group.layout, system, table.part, metric, *astuple(mean))
        for group in groups
        for table in group.tables
        for system, means in table.means.items()
        for metric, mean in means.items()
    ]
    write_csv(path, ["folder", "layout", "system", "part", "metric", "mean", "margin95", "files"], rows)


def _draw(groups: list[Group], out: Path) -> list[str | None]:
    """Draws the spectrograms that are new and each group's plot, and returns the plots' names."""
    plots = []
    for index, group in enumerate(groups):
        for file in group.files:
            for wav in (file.wav, *(decoded.wav for decoded in file.decoded.values())):
                if not wav.with_suffix(".jpg").exists():
                    plot_spectrogram(file.wav, wav, wav.with_suffix(".jpg"))
        name = f"rates-{index + 1}.svg"
        if panels := quality_panels(group.tables[0]):
            plot_rates(panels, out / name)
        plots.append(name if panels else None)
    return plots
