"""Tables and pages in which file names and listeners' names stay text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import jinja2
from tabulate import tabulate

from vcnac.storage.atomic import atomic_write

PAGES = Path(__file__).parent / "pages"
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    """With escapes for what moves or reorders text, and for bytes of a file name that are not UTF-8."""
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], str(text))


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def markdown_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[printable(cell).replace("|", r"\|") for cell in row] for row in rows]
    return tabulate(cells, headings, tablefmt="github", disable_numparse=True)


def render_page(template: str, **values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGES), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["printable"] = printable
    return environment.get_template(template).render(values)


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def write_csv(path: Path, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    text = io.StringIO()
    csv.writer(text).writerows([headings, *(map(_spreadsheet_cell, row) for row in rows)])
    write_text(path, text.getvalue())


def _spreadsheet_cell(value: object) -> object:
    if value is None or isinstance(value, int | float):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text  # Or it is a formula.
