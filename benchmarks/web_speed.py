"""Prints the table in docs/web.md: the built player in Chromium, with its model in the cache.

python benchmarks/web_speed.py web/dist
"""

import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import psutil
from playwright.sync_api import Page, sync_playwright
from tabulate import tabulate

from vcnac.container import Header, Writer
from vcnac.dsp.rates import FRAME_RATE, SAMPLE_RATE, bitrate_of
from vcnac.layouts import STEREO
from vcnac.model.shipped import SHIPPED

SECONDS, TRIES = 30, 3
HOUR, SEEKS = 3600, 20
CASES = [("v2", 26), ("v2", 104), ("v1", 26)]

# Keeps the span of each chunk that the page schedules, in samples.
LISTEN = """{
    const start = AudioBufferSourceNode.prototype.start;
    AudioBufferSourceNode.prototype.start = function (when) {
        start.call(this, when);
        spans.push([Math.round(when * 48000), this.buffer.length]);
        onSound();
    };
    window.now = () => performance.now() / 1000;
    window.untilSound = (action, began = now()) => new Promise((resolve) => {
        [window.spans, window.onSound] = [[], () => resolve(now() - began)];
        action(document.querySelector("vcn-player"));
    });
    window.playOn = (seconds) => new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
}"""
# Seconds from opening to the first sound, from a seek to its sound, and to decode all; and the gaps.
MEASURE = """async ([address, middle]) => {
    const { decodeToWav } = await import("./vcn-player.js");
    const start = await untilSound((player) => player.open(address));
    await playOn(2);
    const gaps = spans.slice(1).filter(([at], before) => at !== spans[before][0] + spans[before][1]).length;
    const seek = await untilSound((player) => (player.currentTime = middle));
    document.querySelector("vcn-player").remove();
    const marks = [];
    await decodeToWav(address, { onProgress: (share) => marks.push([share, now()]) });
    const [[first, began], [last, ended]] = [marks.find(([share]) => share >= 0.5), marks.at(-1)];
    return [start, seek, (ended - began) / (last - first), gaps];
}"""
SEEK = """async (places) => {
    for (const seconds of places) {
        await untilSound((player) => (player.currentTime = seconds));
        await playOn(0.5);
    }
}"""


class QuietHandler(SimpleHTTPRequestHandler):
    def log_message(self, *_: object) -> None:
        pass


def write_tokens(site: Path, model: str, codebooks: int, seconds: int) -> str:
    """Returns the file's name. A graph's work does not depend on which tokens they are."""
    with (site / (name := f"{model}-{codebooks}-{seconds}.vcn")).open("wb") as file:
        writer = Writer(file, Header(SHIPPED[model], STEREO, SAMPLE_RATE, codebooks))
        writer.write(np.random.default_rng(0).integers(4096, size=(codebooks, seconds * FRAME_RATE)))
        writer.finish(seconds * SAMPLE_RATE)
    return name


def speeds(page: Page, name: str) -> list[float]:
    """The first visit fills the cache."""
    tries = []
    for _ in range(1 + TRIES):
        page.reload()
        tries.append(page.evaluate(MEASURE, [name, SECONDS / 2]))
    start, seek, decoding, gaps = np.median(tries[1:], 0)
    return [start, seek, SECONDS / decoding, gaps]


def megabytes(page: Page, name: str) -> Iterator[float]:
    """Of the page's process, after each of three rounds of seeks through an hour."""
    page.reload()
    page.evaluate("(address) => untilSound((player) => player.open(address))", name)
    browser = page.context.browser.new_browser_cdp_session()
    for _ in range(3):
        page.evaluate(SEEK, np.linspace(60, HOUR - 60, SEEKS).tolist())
        page.request_gc()
        renderers = (
            x for x in browser.send("SystemInfo.getProcessInfo")["processInfo"] if x["type"] == "renderer"
        )
        yield max(psutil.Process(x["id"]).memory_info().rss for x in renderers) / 1e6


def main(built: str) -> None:
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as driver:
        site = Path(shutil.copytree(built, Path(scratch, "site")))
        server = ThreadingHTTPServer(("127.0.0.1", 0), partial(QuietHandler, directory=site))
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser = driver.chromium.launch_persistent_context(
            Path(scratch, "profile"),
            executable_path=shutil.which("chromium"),
            args=["--autoplay-policy=no-user-gesture-required"],
        )
        page = browser.new_page()
        page.add_init_script(LISTEN)
        page.goto(f"http://127.0.0.1:{server.server_port}/")
        rows = [
            [
                f"`{model}`",
                bitrate_of(codebooks),
                *speeds(page, write_tokens(site, model, codebooks, SECONDS)),
            ]
            for model, codebooks in CASES
        ]
        memory = [f"{size:.0f}" for size in megabytes(page, write_tokens(site, *CASES[0], HOUR))]
        browser.close()
    headers = ["Model", "kbit/s", "Start, s", "Seek, s", "Times real time", "Gaps"]
    print(tabulate(rows, headers, "github", floatfmt=("", ".2f", ".1f", ".1f", ".1f", ".0f")))
    print(f"\nAfter each {SEEKS} seeks in an hour-long file, the page's process held {', '.join(memory)} MB.")


if __name__ == "__main__":
    main(*sys.argv[1:])
