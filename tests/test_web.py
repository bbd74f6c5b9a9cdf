"""The web player, built as its page says and run in Chromium.

VCNAC_PLAYER may name a folder that is already built.
"""

import io
import json
import os
import re
import shutil
import subprocess
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pytest
import soundfile
from commands import exit_status
from sounds import RATE, music

import vcnac
from vcnac import container
from vcnac.audio import read_audio, write_audio
from vcnac.files import DecodeOptions, decode_file
from vcnac.layouts import layout_named, mix_matrix
from vcnac.model.shipped import SHIPPED

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not (CHROMIUM and shutil.which("npm")), reason="needs Chromium and npm on PATH"),
]

ROOT = Path(__file__).parents[1]
FROZEN = ROOT / "tests" / "frozen"
OWN_MODELS = ("run", "waveform")
MARKUP = "<img src=x onerror=alert(1)>"
PATIENCE_MS = 300_000

# Keeps what the page schedules: when, and each channel's samples.
LISTEN = """{
    [window.heard, window.buffers] = [[], []];
    const start = AudioBufferSourceNode.prototype.start;
    AudioBufferSourceNode.prototype.start = function (when) {
        const length = this.buffer.numberOfChannels;
        const channels = Array.from({ length }, (_, c) => this.buffer.getChannelData(c));
        heard.push({ sample: Math.round(when * 48000), channels });
        buffers.push(new WeakRef(this.buffer));
        start.call(this, when);
    };
}"""
DROPPED = """(bytes) => {
    const transfer = new DataTransfer();
    transfer.items.add(new File([new Uint8Array(bytes)], "été.vcn"));
    return transfer;
}"""
DECODE = """async (address) => {
    const { decodeToWav } = await import("./vcn-player.js");
    const href = URL.createObjectURL(await decodeToWav(address));
    Object.assign(document.createElement("a"), { href, download: "audio.wav" }).click();
}"""


class Handler(SimpleHTTPRequestHandler):
    """Sends parts of a file only if its address ends in ?ranges."""

    def do_GET(self):
        path, _, query = self.path.partition("?")
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")
        if query != "ranges" or not asked:
            self.server.sent.append(path)
            return super().do_GET()
        data, start = Path(self.translate_path(path)).read_bytes(), int(asked[1])
        part = data[start : int(asked[2]) + 1]
        self.server.sent.append(len(part))
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {start}-{start + len(part) - 1}/{len(data)}")
        self.end_headers()
        self.wfile.write(part)

    def end_headers(self):
        if self.server.is_shared:
            self.send_header("Access-Control-Allow-Origin", "*")
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    if built := os.environ.get("VCNAC_PLAYER"):
        (site / "player").symlink_to(Path(built).resolve())
    else:
        subprocess.run(["npm", "run", "build", "--", "--out", site / "player"], cwd=ROOT / "web", check=True)
    (site / "frozen").symlink_to(FROZEN)
    return site


@pytest.fixture(scope="module")
def server(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=site)) as server:
        server.sent, server.is_shared, server.url = [], False, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def context(tmp_path_factory):
    """With a profile, since a private window's cache is too small for a model."""
    with playwright.sync_playwright() as driver:
        context = driver.chromium.launch_persistent_context(
            tmp_path_factory.mktemp("profile"),
            executable_path=CHROMIUM,
            args=["--autoplay-policy=no-user-gesture-required", "--disable-background-networking"],
            timeout=PATIENCE_MS,
        )
        context.set_default_timeout(PATIENCE_MS)
        expect.set_options(timeout=PATIENCE_MS)
        context.add_init_script(LISTEN)
        yield context
        context.close()


@pytest.fixture
def page(context, server):
    errors, page = [], context.new_page()
    page.on("pageerror", errors.append)
    page.goto(f"{server.url}/player/")
    yield page
    page.close()
    assert not errors


def python_decodes(codec, path, **options):
    decode_file(codec, path, wav := io.BytesIO(), DecodeOptions(sample_rate=RATE, keep_level=True, **options))
    return soundfile.read(io.BytesIO(wav.getvalue()), dtype="float32", always_2d=True)[0].T


def assert_decodes_alike(page, codec, site, name):
    with page.expect_download() as download:
        page.evaluate(DECODE, f"/{name}")
    audio, rate, _ = read_audio(download.value.path())
    expected = python_decodes(codec, site / name)
    assert (rate, audio.shape) == (RATE, expected.shape) and np.abs(expected).max() > 0.01
    assert np.abs(audio - expected).max() < 1e-3


def encoded(site, name, audio, *options, rate=RATE):
    write_audio(site / "source.wav", audio, rate, layout_named("discrete", len(audio)))
    assert exit_status("encode", site / "source.wav", "-o", site / name, "--force", "-q", *options) == 0
    return name


def made_up(site, name, seconds, layout="mono", varies=False, **extras):
    """A second of real tokens, over and over."""
    model = "v2" if varies else "v1"
    audio = music(1)[: layout_named(layout).channels]
    tokens = np.tile(vcnac.load(model, "cpu").encode(audio, RATE, codebooks=20, vbr=varies).tokens, seconds)
    model = extras.pop("model", SHIPPED[model])
    header = container.Header(model, layout_named(layout), RATE, len(tokens), varies=varies, **extras)
    with (site / name).open("wb") as file:
        writer = container.Writer(file, header)
        writer.write(tokens)
        writer.finish(seconds * RATE)
    return name


def heard(page, samples):
    """The first that was scheduled."""
    page.wait_for_function(f"heard.reduce((sum, x) => sum + x.channels[0].length, 0) >= {samples}")
    chunks = page.evaluate("heard.map((x) => JSON.stringify(x.channels.map((c) => Array.from(c))))")
    return np.concatenate([json.loads(chunk) for chunk in chunks], 1)[:, :samples]


def player(page, script):
    return page.locator("vcn-player").evaluate(f"(player) => {script}")


@pytest.mark.parametrize(
    "name",
    [str(path.relative_to(FROZEN)) for path in sorted(FROZEN.rglob("*.vcn")) if path.stem not in OWN_MODELS],
)
def test_a_frozen_file_decodes_as_in_python(page, codec, site, name):
    assert_decodes_alike(page, codec, site, f"frozen/{name}")


@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (2, "--layout stereo"),
        (1, "--layout mono --vbr"),
        (2, "--layout stereo --bitrate 96"),
        (7, "--layout 6.1"),
        (5, "--layout FL+FLC+SL+TFL+TFR --model v1"),
        (4, "--layout ambisonic"),
        (7, "--layout b-format --model v1"),
        (16, "--layout ambisonic --model v1"),
        (3, "--layout discrete --model v1"),
    ],
)
def test_a_new_file_decodes_as_in_python(page, codec, site, channels, options):
    source = music(3)
    audio = np.stack([source[index % 2, 30_000 + 3_001 * index :][:17_001] for index in range(channels)])
    name = encoded(
        site,
        f"{channels}{options.replace(' ', '')}.vcn".replace("+", ""),
        audio,
        *options.split(),
        rate=44_100,
    )
    assert_decodes_alike(page, codec, site, name)


def test_a_dropped_file_plays_without_a_gap_and_can_be_saved(page, codec, site, server):
    path = site / made_up(site, "été.vcn", 3, "stereo")
    expected, server.sent[:] = python_decodes(codec, path), []
    page.evaluate(
        "AudioContext.prototype.resume = () => {}"
    )  # The clock stands, so a busy machine is in time.
    page.dispatch_event(
        "body", "drop", {"dataTransfer": page.evaluate_handle(DROPPED, list(path.read_bytes()))}
    )
    assert np.abs(heard(page, 3 * RATE) - expected).max() < 1e-3
    starts, lengths = np.array(page.evaluate("heard.map((x) => [x.sample, x.channels[0].length])")).T
    assert len(starts) > 2 and np.array_equal(np.diff(starts), lengths[:-1])
    with page.expect_download() as download:
        page.get_by_role("button", name="Save WAV").click()
    assert download.value.suggested_filename == "été.wav"
    audio, _, layout = read_audio(download.value.path())
    assert layout.name == "stereo" and np.abs(audio - expected).max() < 1e-3
    assert not [path for path in server.sent if re.search(f"{SHIPPED['v2']}|mono|5\\.1", path)]


def test_it_stops_at_the_end_and_plays_again_from_the_start(page, site, server):
    page.goto(f"{server.url}/player/?src=/{made_up(site, 'short.vcn', 1)}")
    page.wait_for_function("document.querySelector('vcn-player').currentTime === 1")
    page.get_by_role("button", name="Play", exact=True).wait_for()
    first = heard(page, RATE)
    page.evaluate("heard.length = 0")
    page.keyboard.press("Space")
    assert np.array_equal(heard(page, RATE), first)


def test_surround_is_mixed_down_for_two_speakers(page, codec, server):
    page.goto(f"{server.url}/player/?src=/frozen/5.1-26.vcn")
    gains = mix_matrix(layout_named("5.1"), layout_named("stereo"))
    expected = gains / gains.sum(1).max() @ python_decodes(codec, FROZEN / "5.1-26.vcn")
    assert np.abs(heard(page, expected.shape[1]) - expected).max() < 1e-3


@pytest.mark.parametrize("varies", [False, True])
def test_a_seek_in_an_hour_reads_little_and_gives_the_right_audio(page, codec, site, server, varies):
    name = made_up(site, f"hour-{varies}.vcn", 3600, varies=varies)
    server.sent.clear()
    page.goto(f"{server.url}/player/?src=/{name}%3Franges")
    expect(page.locator("#length")).to_have_text("1:00:00")
    start = 3000.01
    player(page, f"{{ heard.length = 0; player.currentTime = {start} }}")
    got, expected = heard(page, RATE // 2), python_decodes(codec, site / name, start=start, duration=0.5)
    assert np.abs(got - expected).max() < 1e-3
    assert sum(x for x in server.sent if isinstance(x, int)) < 0.3 * (site / name).stat().st_size


def test_seeks_leave_no_audio_behind(page, site, server):
    page.goto(f"{server.url}/player/?src=/{made_up(site, 'hour.vcn', 3600)}%3Franges")
    expect(page.locator("#length")).to_have_text("1:00:00")
    for seconds in range(100, 3600, 500):
        player(page, f"{{ heard.length = 0; player.currentTime = {seconds} }}")
        page.wait_for_function("heard.length >= 3")
    player(page, "{ player.currentTime = 3599.5 }")
    page.get_by_role("button", name="Play", exact=True).wait_for()
    page.request_gc()
    kept = page.evaluate("buffers.map((buffer) => Boolean(buffer.deref()))")
    assert len(kept) > 20 and sum(kept) < 5


def test_tags_are_shown_as_text_and_the_keys_and_chapters_move(page, site):
    chapters = [{"start": 0, "title": MARKUP}, {"start": 20 * RATE}, {"start": "no"}, {"start": 40 * RATE}]
    cover = container.Picture(page.screenshot(), {"type": "image/png"})
    tags = {"title": MARKUP, "artist": "Zoë 音"}
    name = made_up(site, "book.vcn", 60, tags=tags, details={"chapters": chapters}, pictures=[cover])
    player(page, "player.removeAttribute('autoplay')")
    page.locator("input[type=file]").set_input_files(site / name)
    expect(page.locator("#title")).to_have_text(MARKUP)
    expect(page.locator("#byline")).to_have_text("Zoë 音")
    expect(page.locator("#facts li")).to_have_text(["mono", "6.05 kbit/s", "48 kHz"])
    expect(page.locator("#chapters span")).to_have_text([MARKUP, "Chapter 2", "Chapter 3"])
    page.wait_for_function("(image) => image.naturalWidth", arg=page.locator("#cover").element_handle())
    for key, seconds in [("n", 20), ("ArrowRight", 25), ("p", 20), ("p", 0), ("End", 60), ("j", 50)]:
        page.keyboard.press(key)
        assert player(page, "player.currentTime") == seconds
    page.get_by_role("button", name="Chapter 2").click()
    expect(page.locator("[aria-current] span")).to_have_text("Chapter 2")
    page.keyboard.press("k")
    page.wait_for_function("navigator.mediaSession.playbackState === 'playing'")
    assert page.evaluate("navigator.mediaSession.metadata.artist") == "Zoë 音"


def test_a_bad_file_gets_a_plain_message(page, site):
    good = (site / made_up(site, "good.vcn", 9, tags={"title": "Good"})).read_bytes()

    def altered(place):
        return good[:place] + bytes([good[place] ^ 4]) + good[place + 1 :]

    for data, message in [
        (b"", "not a .vcn file"),
        ((ROOT / "examples" / "speech.flac").read_bytes(), "not a .vcn file"),
        (altered(4), "format version 6"),
        (altered(9), "damaged in its header"),
        (altered(55), "in its tags"),
        (good[:-100], "cut off at its end"),
        (good + good, "at its end"),
        ((site / made_up(site, "other.vcn", 1, model="ab" * 16)).read_bytes(), "does not have (abab"),
        (altered(2000), "damaged at 0:02"),
    ]:
        page.locator("input[type=file]").set_input_files({"name": "x.vcn", "mimeType": "", "buffer": data})
        expect(page.get_by_role("alert")).to_contain_text(message)
    player(page, "{ heard.length = 0; player.currentTime = 8; player.play() }")
    assert heard(page, RATE).any()
    expect(page.get_by_role("alert")).to_be_empty()
    player(page, "player.open('/missing.vcn')")
    expect(page.get_by_role("alert")).to_contain_text("answered 404")


def test_another_site_embeds_it_and_fetches_no_model_until_it_plays(page, site, server, monkeypatch):
    monkeypatch.setattr(server, "is_shared", True)
    other = server.url.replace("127.0.0.1", "localhost")
    (site / "blog.html").write_text(
        f'<script type="module" src="{other}/player/vcn-player.js"></script>'
        '<body onkeydown="document.querySelector(`vcn-player`).handleKey(event)"><textarea></textarea>'
        '<vcn-player src="frozen/long/mono.vcn"></vcn-player>'
    )
    server.sent.clear()
    page.goto(f"{server.url}/blog.html")
    expect(page.locator("#title")).to_have_text("Étude in mono")
    page.get_by_role("textbox").press_sequentially("milk jam")
    expect(page.get_by_role("textbox")).to_have_value("milk jam")
    assert not [path for path in server.sent if "models" in path or "wasm" in path]
    page.get_by_role("button", name="Play", exact=True).click()
    assert heard(page, RATE).any()


def test_a_download_shows_its_progress_and_one_that_fails_can_be_tried_again(page, server):
    page.route("**/*.weights?*", lambda route: route.fulfill(body="<h1>Not found</h1>"))  # And so no cache.
    page.goto(f"{server.url}/player/?src=/frozen/mono-26.vcn")
    expect(page.get_by_role("alert")).to_contain_text("did not arrive whole")
    page.get_by_role("button", name="Play", exact=True).wait_for()
    expect(page.get_by_role("status")).to_be_empty()
    page.unroute_all()
    held = []
    page.route("**/*.weights?*", lambda route: held.append(route))
    server.sent.clear()
    page.keyboard.press("Space")
    expect(page.get_by_role("status")).to_have_text(re.compile(r"Fetching the decoder: [1-9]\d* of \d+ MB"))
    while not held:
        page.wait_for_timeout(50)
    held[0].continue_()
    assert heard(page, RATE // 10).any()
    assert server.sent.count("/player/onnxruntime.wasm") <= 1
