"""Imports point one way."""

import ast
from pathlib import Path

import vcnac

PACKAGE = Path(vcnac.__file__).parent
LAYERS = [
    "errors layouts",
    "dsp storage",
    "audio container model",
    "codes metadata",
    "packets runtime",
    "streaming",
    "codec",
    "files",
    "evaluate export tokens train",
    "realtime",
    "__init__",
    "cli",
    "__main__",
]
"""A module or package may import only itself and those of earlier rows."""
HEIGHTS = {name: height for height, layer in enumerate(LAYERS) for name in layer.split()}
HEIGHTS |= dict.fromkeys(vcnac.__all__, HEIGHTS["codec"])


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = ((prefix + alias.name).split(".") for alias in node.names)
            # A bare `import vcnac` is for the public codec.
            yield from ([*name, "codec"][1] for name in names if name[0] == "vcnac")


def test_imports_point_one_way():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        own = path.relative_to(PACKAGE).with_suffix("").parts[0]
        assert own in HEIGHTS, f"give {own} a place in LAYERS"
        parts = set(imported_parts(path)) - {own}
        wrong += [f"{path} imports {part}" for part in parts if HEIGHTS[part] >= HEIGHTS[own]]
    assert not wrong
