"""Prints the table in docs/web.md: the built player in Chromium, with its model in the cache.

python benchmarks/web_speed.py web/dist
"""

import shutil
import sys
import tempfile
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright
from tabulate import tabulate

from vcnac.container import Header, Writer
from vcnac.dsp.rates import FRAME_RATE, SAMPLE_RATE, bitrate_of
from vcnac.layouts import STEREO
from vcnac.model.shipped import SHIPPED

SECONDS, TRIES = 20, 3
CASES = [("v2", 26), ("v2", 104), ("v1", 26)]

# Seconds from opening to the first sound, from a seek to its sound, and to decode all once warm.
MEASURE = """async ([address, middle]) => {
    const { decodeToWav } = await import("./vcn-player.js");
    const [player, now] = [document.querySelector("vcn-player"), () => performance.now() / 1000];
    const untilSound = (action, began = now()) => new Promise((resolve) => {
        AudioBufferSourceNode.prototype.start = () => resolve(now() - began);
        AudioBufferSourceNode.prototype.stop = () => {};
        action();
    });
    const start = await untilSound(() => player.open(address));
    await new Promise((resolve) => setTimeout(resolve, 2000));
    const seek = await untilSound(() => (player.currentTime = middle));
    player.remove();
    const marks = [];
    await decodeToWav(address, { onProgress: (share) => marks.push([share, now()]) });
    const [[first, began], [last, ended]] = [marks.find(([share]) => share >= 0.5), marks.at(-1)];
    return [start, seek, (ended - began) / (last - first)];
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def write_tokens(path: Path, model: str, codebooks: int) -> None:
    """A graph's work does not depend on which they are."""
    with path.open("wb") as file:
        writer = Writer(file, Header(SHIPPED[model], STEREO, SAMPLE_RATE, codebooks))
        writer.write(np.random.default_rng(0).integers(4096, size=(codebooks, SECONDS * FRAME_RATE)))
        writer.finish(SECONDS * SAMPLE_RATE)


def main(built: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        site, rows = Path(shutil.copytree(built, Path(scratch, "site"))), []
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=site))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = driver.chromium.launch_persistent_context(
            Path(scratch, "profile"), executable_path=shutil.which("chromium")
        )
        page = browser.new_page()
        for model, codebooks in CASES:
            write_tokens(site / (name := f"{model}-{codebooks}.vcn"), model, codebooks)
            tries = []
            for _ in range(TRIES):
                page.goto(f"http://127.0.0.1:{server.server_port}/")
                tries.append(page.evaluate(MEASURE, [name, SECONDS / 2]))
            start, seek, decoding = np.min(tries, 0)
            rows.append([f"`{model}`", bitrate_of(codebooks), start, seek, SECONDS / decoding])
        browser.close()
    headers = ["Model", "kbit/s", "Start, s", "Seek, s", "Times real time"]
    print(tabulate(rows, headers, "github", floatfmt=("", ".2f", ".1f", ".1f", ".1f")))


if __name__ == "__main__":
    main(*sys.argv[1:])
