"""Times VCNAC beside EnCodec, DAC, Mimi and libopus, and prints Markdown tables. See docs/speed.md.

Run it on an idle machine.
"""

import argparse

import parts
import targets
import timing
from bench import Bench
from contenders import CONTENDERS

PARTS = {
    "targets": targets.targets,
    "api": parts.api,
    "clips": parts.clips,
    "stream": parts.stream,
    "features": parts.features,
    "effort": parts.effort,
    "commands": parts.commands,
    "store": parts.store,
    "hour": parts.hour,
}
USUAL = ["targets", "api"]


def main() -> None:
    parser = argparse.ArgumentParser("python benchmarks/speed", description=__doc__)
    parser.add_argument(
        "--parts", nargs="+", choices=PARTS, default=USUAL, help=f"default: {' '.join(USUAL)}"
    )
    parser.add_argument("--codecs", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--device", default="cpu", help="cpu or cuda")
    parser.add_argument(
        "--scale", type=float, default=1, help="below 1 shortens the inputs, for a quick look"
    )
    options = parser.parse_args()
    if not 0 < options.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    with Bench(options.device, options.codecs, options.scale) as bench:
        print(bench.measure("vcnac", timing.machine, options.device), flush=True)
        for name in options.parts:
            PARTS[name](bench)
            bench.dismiss()


if __name__ == "__main__":
    main()
