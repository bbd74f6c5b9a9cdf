"""The pictures: quality against bitrate, spectrograms, and listeners' ratings."""

from pathlib import Path
from typing import Any

import matplotlib
import matplotlib.image
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogLocator, NullLocator

from vcnac.evaluate.choices import Choice
from vcnac.evaluate.metrics import METRICS, stft
from vcnac.evaluate.signals import Signal
from vcnac.evaluate.statistics import Mean
from vcnac.evaluate.summary import Table
from vcnac.evaluate.text import printable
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
def plot_rates(panels: list[tuple[str, Table, str]], path: Path, columns: int = 4) -> None:
    """One panel for each (title, table, metric), with a line through each codec's bitrates."""
    figure, all_axes = _grid(len(panels), columns, 3.1, 2.5)
    families = list(dict.fromkeys(system.family for _, table, _ in panels for system in table.means))
    legend = {}
    for axes, (title, table, metric) in zip(all_axes, panels, strict=True):
        curves = {family: points for family in families if (points := _curve(table, family, metric)).size}
        for family, (rates, values, _) in curves.items():
            index = families.index(family)
            style: dict[str, Any] = {
                "color": COLOURS[index % len(COLOURS)],
                "marker": MARKERS[index % len(MARKERS)],
            }
            (legend[family],) = axes.plot(rates, values, markersize=4.5, zorder=3 + 1 / (index + 1), **style)
        axes.set(title=title, xlabel="kbit/s", xscale="log", ymargin=0.25)
        # Fixed before the intervals are drawn, since those of a few files would dwarf the means.
        axes.set(xlim=np.multiply(axes.get_xlim(), [1 / 1.2, 1.2]), ylim=axes.get_ylim())
        for family, (rates, values, margins) in curves.items():
            axes.vlines(rates, values - margins, values + margins, legend[family].get_color(), alpha=0.35)
        axes.xaxis.set(major_locator=LogLocator(2), minor_locator=NullLocator(), major_formatter="{x:g}")
        axes.grid()
    figure.legend(
        legend.values(), [*map(printable, legend)], loc="outside upper center", ncols=4, frameon=False
    )
    _save(figure, path)


def _curve(table: Table, family: Choice, metric: str) -> np.ndarray:
    """Rows of bitrates, means and margins."""
    rows = [row for system, row in table.means.items() if system.family == family]
    points = [(row["bitrate"], row[metric]) for row in rows if "bitrate" in row and metric in row]
    return np.array(sorted((rate.value, mean.value, mean.margin or 0) for rate, mean in points)).T


def quality_panels(table: Table) -> list[tuple[str, Table, str]]:
    names = [name for name in table.metrics if METRICS[name].measure and name != "si_snr"]
    return [(METRICS[name].heading, table, name) for name in names]


@matplotlib.rc_context(_STYLE)
def plot_ratings(conditions: dict[str, dict[str, Mean]], path: Path) -> None:
    """One panel for each listening condition, with each system's mean and interval."""
    figure, all_axes = _grid(len(conditions), 2, 5, 1 + 0.3 * max(map(len, conditions.values())))
    for axes, (condition, means) in zip(all_axes, conditions.items(), strict=True):
        values, margins = [m.value for m in means.values()], [m.margin or 0 for m in means.values()]
        axes.errorbar(values, range(len(means)), xerr=margins, fmt="o", color=COLOURS[1], capsize=3)
        axes.set_yticks(range(len(means)), list(map(printable, means)))
        axes.set(title=condition, xlim=(-3, 103), ylim=(len(means) - 0.5, -0.5), xticks=range(0, 101, 20))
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


def _grid(count: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = -(-count // columns)
    figure = Figure((width * columns, height * rows + 0.3), layout=ConstrainedLayoutEngine(hspace=0.08))
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def _save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=150, metadata={"Date": None})
