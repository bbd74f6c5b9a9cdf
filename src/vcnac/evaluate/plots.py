"""The pictures: quality against bitrate, spectrograms, and listeners' ratings."""

import warnings
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.image
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import FixedLocator, LogLocator, NullLocator

from vcnac.evaluate.choices import Choice
from vcnac.evaluate.metrics import stft
from vcnac.evaluate.signals import Signal
from vcnac.evaluate.statistics import Mean
from vcnac.evaluate.summary import Table
from vcnac.evaluate.text import counted, printable
from vcnac.storage.atomic import atomic_write

COLOURS = ("#d55e00", "#0072b2", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#444444")  # Colour-blind safe.
MARKERS = "osD^vP"
MUSHRA_BANDS = ("Bad", "Poor", "Fair", "Good", "Excellent")
SPECTROGRAM_WINDOW, SPECTROGRAM_COLUMNS, SPECTROGRAM_RANGE_DB = 512, 800, 90

_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "grid.color": "#e4e4e4",
    "svg.fonttype": "none",
    "svg.hashsalt": "vcnac",
    "text.parse_math": False,  # A path may hold dollar signs.
}


@matplotlib.rc_context(_STYLE)
def plot_rates(panels: list[tuple[str, Table, str]], path: Path, columns: int = 1) -> None:
    """One panel for each (title, table, metric), with a line through the rates that each codec spent."""
    families = list(dict.fromkeys(system.family for _, table, _ in panels for system in table.means))
    labels = [_shortened(family) for family in families]
    legend_columns = max(1, 42 * columns // (max(map(len, labels)) + 7))
    legend_height = 0.2 * -(-len(labels) // legend_columns)
    figure, all_axes = _grid(len(panels), columns, 3.3, 2.3, legend_height)
    styles: list[dict[str, Any]] = [
        {"color": colour, "marker": marker, "markersize": 4.5, "zorder": 3 + 1 / (index + 1)}
        for index, colour, marker in zip(range(len(families)), cycle(COLOURS), cycle(MARKERS))
    ]
    for axes, (title, table, metric) in zip(all_axes, panels, strict=True):
        curves = [_points(table, family, metric) for family in families]
        for (rates, values, _), style in zip(curves, styles, strict=True):
            axes.plot(rates, values, **style)
        axes.set(title=title, xlabel="kbit/s spent", ymargin=0.25)
        # Fixed before the intervals are drawn, since those of a few files would dwarf the means.
        axes.set(ylim=axes.get_ylim())
        for (rates, values, margins), style in zip(curves, styles, strict=True):
            axes.vlines(rates, values - margins, values + margins, style["color"], alpha=0.35)
        _scale_rates(axes, np.hstack(curves)[0])
        axes.grid()
    keys = [Line2D([], [], **style) for style in styles]
    figure.legend(keys, labels, loc="outside lower center", ncols=legend_columns, frameon=False)
    _save(figure, path)


def _points(table: Table, family: Choice, metric: str) -> np.ndarray:
    """Rows of bitrates, means and margins."""
    rows = [table.means[system] for system in table.curve(family) if metric in table.means[system]]
    points = [(row["bitrate"].value, row[metric].value, row[metric].margin or 0) for row in rows]
    return np.reshape(points, (-1, 3)).T


def _scale_rates(axes: Axes, rates: np.ndarray) -> None:
    """A log axis, wide enough for three round ticks however close the rates are."""
    low, high = (rates.min(), rates.max()) if rates.size else (8, 8)
    margin = max(1.2, (3 * low / high) ** 0.5)
    low, high = low / margin, high * margin
    ticks = LogLocator(2, subs=(1, 1.5) if high / low < 12 else (1,), numticks=99).tick_values(low, high)
    axes.set(xscale="log", xlim=(low, high))
    within = FixedLocator([tick for tick in ticks if low <= tick <= high], nbins=8)
    axes.xaxis.set(major_locator=within, minor_locator=NullLocator(), major_formatter="{x:g}")


@matplotlib.rc_context(_STYLE)
def plot_ratings(conditions: dict[str, dict[str, Mean]], path: Path) -> None:
    """One panel for each listening condition, with each system's mean and interval."""
    figure, all_axes = _grid(len(conditions), 1, 5.2, 0.9 + 0.3 * max(map(len, conditions.values())), 0.7)
    figure.suptitle("MUSHRA listening test")
    figure.supxlabel(
        "Dots are mean ratings, and bars their 95% confidence intervals over listeners.\n"
        "One listener gives no interval.",
        fontsize=8,
    )
    for axes, (condition, means) in zip(all_axes, conditions.items(), strict=True):
        values, margins = [m.value for m in means.values()], [m.margin or np.nan for m in means.values()]
        axes.errorbar(values, range(len(means)), xerr=margins, fmt="o", color=COLOURS[1], capsize=3)
        axes.set_yticks(range(len(means)), list(map(_shortened, means)))
        title = f"{condition}: {counted(next(iter(means.values())).count, 'listener')}"
        axes.set(title=title, xlim=(-3, 103), ylim=(len(means) - 0.5, -0.5), xticks=range(0, 101, 20))
        axes.set_xticks(range(10, 100, 20), MUSHRA_BANDS, minor=True)
        axes.tick_params(which="minor", length=0, pad=18)
        axes.grid(axis="x")
    _save(figure, path)


def plot_spectrogram(source: Path, wav: Path, path: Path) -> None:
    """Of `wav`, on the scale of `source`: 0 Hz to half its sample rate, and down from its loudest point."""
    reference, clip = Signal.read(source), Signal.read(wav)
    top, levels = _levels(reference.audio).max(), _levels(clip.at(reference.sample_rate))
    with atomic_write(path) as file:
        matplotlib.image.imsave(
            file, levels, top - SPECTROGRAM_RANGE_DB, top, cmap="magma", format="jpeg", origin="lower"
        )


def _levels(audio: np.ndarray) -> np.ndarray:
    """In dB over all channels, [bins, columns]."""
    power = stft(audio, SPECTROGRAM_WINDOW).abs().square().sum(0).numpy()
    columns = np.array_split(power, min(SPECTROGRAM_COLUMNS, power.shape[1]), axis=1)
    return 10 * np.log10(np.stack([column.mean(1) for column in columns], axis=1) + 1e-20)


def _shortened(system: object) -> str:
    """A long path would leave no room for the plot."""
    text = printable(system)
    return text if len(text) <= 34 else f"{text[:11]}…{text[-22:]}"


def _grid(count: int, columns: int, width: float, height: float, spare: float) -> tuple[Figure, list[Axes]]:
    """Each panel's size, and the height to spare for titles and legends, are in inches."""
    rows = -(-count // columns)
    figure = Figure((width * columns, height * rows + spare), layout=ConstrainedLayoutEngine(hspace=0.08))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # Text stays text in the SVG, for the viewer's own fonts.
        figure.savefig(file, format="svg", metadata={"Date": None})
