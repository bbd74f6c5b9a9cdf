"""The report and the listening test, in a real browser."""

import re
import shutil
import threading
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from vcnac.audio import write_audio
from vcnac.evaluate.choices import Choice, open_systems
from vcnac.evaluate.listening.server import open_server
from vcnac.evaluate.listening.stimuli import trials_for
from vcnac.evaluate.listening.study import REFERENCE, Answers, Study
from vcnac.evaluate.metrics import MEASURED
from vcnac.evaluate.report import write_report
from vcnac.evaluate.scoring import Evaluation
from vcnac.evaluate.summary import summarise
from vcnac.evaluate.workspace import WORK_FOLDER, Workspace
from vcnac.layouts import MONO

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")

NAME = "<img src=x onerror=alert(1)>\u00a0\u97f3\u3000.wav"
PHONE, DESKTOP = {"width": 390, "height": 844}, {"width": 1280, "height": 800}

# Renders a second of the player's output, with a switch halfway. Each signal is a ramp in its own channel.
RENDER_A_SWITCH = """async () => {
    const { Player } = await import("./pages/player.js");
    const player = new Player();
    const context = (player.context = new OfflineAudioContext(2, 48000, 48000));
    const resume = context.resume.bind(context);
    context.resume = () => {};
    context.decodeAudioData = (channel) => {
        const buffer = context.createBuffer(2, 96000, 48000);
        buffer.getChannelData(channel).forEach((_, i, samples) => (samples[i] = i / 48000));
        return buffer;
    };
    await player.load([0, 1]);
    player.setRegion(1, 1.7);
    player.play();
    context.suspend(0.5).then(() => (player.select(1), resume()));
    context.suspend(0.9).then(() => ([0, 1, 0, 1].forEach((slot) => player.select(slot)), resume()));
    const heard = await context.startRendering();
    return [0, 1].map((channel) => heard.getChannelData(channel).join(" "));
}"""


@pytest.fixture(scope="module")
def context():
    with playwright.sync_playwright() as driver:
        context = driver.chromium.launch(executable_path=CHROMIUM).new_context(viewport=DESKTOP)
        expect.set_options(timeout=20_000)
        yield context


@pytest.fixture
def page(context):
    errors = []
    context.on("weberror", note := lambda error: errors.append(error.error))
    yield context.new_page()
    for page in context.pages:
        page.close()
    context.remove_listener("weberror", note)
    assert not errors


@pytest.fixture(scope="module")
def workspace(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pages")
    (folder / "in").mkdir()
    for seed, name in enumerate([NAME, "plain.wav"]):
        noise = np.random.default_rng(seed).normal(0, 0.1, (1, 80_000 if name == NAME else 16_000))
        write_audio(folder / "in" / name, noise, 16_000, MONO)
    return Workspace(folder / "in", folder / "out")


@pytest.fixture(scope="module")
def report(workspace):
    evaluation = Evaluation(workspace, open_systems(Choice.parse("opus:24,48"), None), skip=MEASURED[1:])
    for name in workspace.names:
        evaluation.add(name)
    return write_report(evaluation, summarise(evaluation.files))


@pytest.fixture(params=["from disk", "from a server without ranges"])
def report_url(request, report):
    if request.param == "from disk":
        yield report.as_uri()
        return
    with ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=report.parent)
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def press(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def fits_the_screen(page):
    return page.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_the_report_switches_by_key_after_play_and_keeps_its_place(page, report_url):
    requested = []
    page.on("request", lambda request: requested.append(request.url.removeprefix("blob:")))
    page.goto(report_url)
    page.locator(".file summary").first.click()
    page.locator("[open] .play").click()
    page.evaluate("window.audio = document.querySelector('audio')")
    page.wait_for_function("audio.currentTime > 0")
    source = page.evaluate("audio.currentSrc")
    page.locator("[open] .play").click()
    page.evaluate("audio.currentTime = 3")
    page.evaluate("audio.addEventListener('playing', () => (window.resumedAt ??= [audio.currentTime]))")
    press(page, "1")
    assert 3 <= page.wait_for_function("window.resumedAt").json_value()[0] < 4.9
    assert page.evaluate("audio.currentSrc") != source
    expect(page.locator("[open] [aria-pressed=true]")).to_contain_text("opus:24")
    assert all(url.startswith((report_url.removesuffix("index.html"), "data:")) for url in requested)


def test_the_report_explains_itself_and_fits_a_phone(page, report):
    page.set_viewport_size(PHONE)
    page.goto(report.as_uri())
    rows = page.locator("table").first.locator("tbody tr")
    assert [row.locator("mark").count() for row in rows.all()] == [0, 1]
    page.get_by_text("What the metrics measure").click()
    expect(page.get_by_text("How well the waveform is kept")).to_be_visible()
    expect(page.get_by_text("↑ means that higher is better")).to_be_visible()

    page.locator(".file summary").first.click()
    assert page.locator(".file summary").first.text_content() == NAME
    axes = page.locator("[open] .figure").first.locator(".axis span")
    assert axes.all_inner_texts() == ["8 kHz", "4 kHz", "0", "0", "2.5 s", "5.0 s"]
    page.wait_for_function("[...document.querySelectorAll('.plots img')].every(i => i.naturalWidth)")
    assert page.locator(".plots img").first.evaluate("i => i.width / i.naturalWidth") >= 1
    assert fits_the_screen(page)


class Served:
    """A listening test whose server can stop, and start again at its address. Kay has had the training."""

    def __init__(self, out, trials):
        self.out, self.trials, self.port = out, trials, 0
        self.start()
        self.url = f"http://127.0.0.1:{self.port}/"

    def start(self, trials=None):
        self.study = Study.create(self.out, trials or self.trials)
        self._server = open_server(self.study, "127.0.0.1", self.port)
        self.port = self._server.port
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02])
        self._thread.start()

    def stop(self):
        self._server.shutdown()
        self._thread.join()

    def open_trial(self, page):
        self.study.save(replace(self.study.answers("Kay"), is_trained=True))
        page.goto(f"{self.url}?listener=Kay")
        expect(page.locator("#heading")).to_have_text("Trial 1 of 2")

    def stored(self):
        """Kay's ratings in the first trial, by slot."""
        number, systems = self.study.order("Kay")[0]
        return [self.study.answers("Kay").ratings.get(number, {}).get(system) for system in systems]


@pytest.fixture(scope="module")
def trials(workspace):
    excerpts, systems = Workspace(workspace.out.parent / "in", workspace.out, 1), Choice.parse("opus:24")
    return [
        trial for name in excerpts.names for trial in trials_for(name, excerpts, open_systems(systems, None))
    ]


@pytest.fixture
def served(workspace, trials, tmp_path):
    shutil.copytree(workspace.out / WORK_FOLDER, tmp_path / WORK_FOLDER)
    served = Served(tmp_path, trials)
    yield served
    served.stop()


def rate(page, keys):
    press(page, keys)
    expect(page.locator("#status")).to_have_text("Saved")


def test_a_new_listener_trains_and_finishes_by_keyboard_across_a_reload(page, served):
    page.goto(served.url)
    page.get_by_label("Your name").fill("<b>")
    press(page, "Enter")
    expect(page.locator("#heading")).to_have_text("Training: excerpt 1 of 2")
    expect(page.locator("#who")).to_contain_text("<b>, a new listener")
    expect(page.get_by_text("unlock its slider")).to_be_visible()
    expect(page.locator("#next")).to_be_disabled()
    press(page, "1 ArrowUp 3 ArrowUp")
    expect(page.locator("#lacking")).to_have_text("Still to rate: 2, 4.")
    press(page, "2 ArrowUp 4 ArrowUp")
    expect(page.locator("#lacking")).to_contain_text("Give 100")
    press(page, "End")
    page.get_by_text("Another excerpt").click()
    expect(page.locator("#heading")).to_have_text("Training: excerpt 2 of 2")
    press(page, "Enter")
    expect(page.locator("#heading")).to_have_text("Trial 1 of 2")
    assert served.study.answers("<b>") == Answers("<b>", is_trained=True)

    rate(page, "1 End ArrowRight ArrowDown Shift+ArrowDown Enter")
    expect(page.locator("#play")).to_have_text("Pause")
    assert [s.is_enabled() for s in page.locator(".version input").all()] == [False, True, False, False]
    page.reload()
    expect(page.locator(".version output").nth(1)).to_have_text("44")
    press(page, "3 ArrowUp 4")
    page.get_by_label("version 4").click()
    press(page, "Enter Enter")
    expect(page.locator("#heading")).to_have_text("Trial 2 of 2")
    press(page, "1 End 2 End 3 End 4 End Enter")
    expect(page.locator("#thanks")).to_be_visible()

    answers, (number, systems) = served.study.answers("<b>"), served.study.order("<b>")[0]
    assert [answers.ratings[number][system] for system in systems] == [100, 44, 55, 50]
    assert sorted(answers.finished) == [0, 1]


def test_a_restart_keeps_the_plan_and_another_plan_refuses_the_page(page, served):
    served.open_trial(page)
    heard, answers = served.study.order("Kay"), served.out / "listening/answers"

    def restart_unanswered(trials):
        served.stop()
        shutil.rmtree(answers)
        answers.mkdir()
        served.start(trials)

    restart_unanswered(served.trials)
    served.study.save(Answers("Kay", is_trained=True))
    rate(page, "2 End")
    assert (served.study.order("Kay"), served.stored()) == (heard, [None, 100, None, None])

    restart_unanswered(served.trials[::-1])
    press(page, "1 End")
    expect(page.locator("#problem")).to_contain_text("runs another test")
    assert served.study.all_answers() == []


def test_ratings_outlast_a_stopped_server_with_or_without_a_reload(page, served):
    served.open_trial(page)
    served.stop()
    press(page, "1 End")
    expect(page.locator("#status")).to_contain_text("kept in this browser")
    page.goto("about:blank")
    served.start()
    served.open_trial(page)
    expect(page.locator("#status")).to_have_text("Saved")
    expect(page.locator(".version output").first).to_have_text("100")

    served.stop()
    press(page, "2 ArrowUp")
    expect(page.locator("#status")).to_contain_text("kept in this browser")
    served.start()
    expect(page.locator("#status")).to_have_text("Saved")
    assert served.stored() == [100, 55, None, None]


def test_a_hung_save_neither_blocks_nor_overwrites_later_ones(page, served):
    served.open_trial(page)
    held = []
    page.route(re.compile(r"trials/0\?"), lambda route: route.continue_() if held else held.append(route))
    with page.expect_request(re.compile("trials/0")):
        press(page, "1 ArrowUp")
    rate(page, "End 2 ArrowDown")
    late = held[0].request
    assert page.request.put(late.url, data=late.post_data_json).ok
    assert served.stored() == [100, 45, None, None]
    held[0].abort()


def test_an_older_tab_erases_nothing_and_catches_up(page, context, served):
    newer = context.new_page()
    served.open_trial(page)
    served.open_trial(newer)
    rate(newer, "1 End 2 ArrowUp")
    rate(page, "3 ArrowDown")
    assert served.stored() == [100, 55, 45, None]
    expect(page.locator(".version output")).to_have_text(["100", "55", "45", "\u2013"])

    rate(newer, "4 End")
    press(newer, "Enter")
    expect(newer.locator("#heading")).to_have_text("Trial 2 of 2")
    press(page, "ArrowDown")
    expect(page.locator("#heading")).to_have_text("Trial 2 of 2")
    assert list(served.study.answers("Kay").ratings) == served.study.answers("Kay").finished
    assert served.stored() == [100, 55, 45, 100]


def test_a_focused_control_keeps_its_keys(page, served):
    served.open_trial(page)
    rate(page, "1 End 2 End 3 End 4 ArrowUp")
    page.locator("#from").focus()
    press(page, "ArrowUp ArrowRight Enter")
    expect(page.locator("#from")).to_have_value("0.02")
    page.locator("#loop").focus()
    press(page, "Space")
    expect(page.locator("#loop")).not_to_be_checked()
    reference = page.get_by_role("button", name="Reference")
    reference.press("Enter")
    expect(reference).to_have_attribute("aria-pressed", "true")
    expect(page.locator("#status")).to_have_text("Saved")
    assert (served.stored(), served.study.answers("Kay").finished) == ([100, 100, 100, 55], [])


@pytest.mark.parametrize(("width", "across", "along"), [(390, (0, -90), (90, 0)), (900, (90, 0), (0, -90))])
def test_only_a_swipe_along_a_slider_rates(width, across, along, page, context, served):
    page.set_viewport_size({"width": width, "height": 844})
    screen = context.new_cdp_session(page)
    screen.send("Emulation.setTouchEmulationEnabled", {"enabled": True})
    served.open_trial(page)
    press(page, "2")

    def swipe(right, down):
        box = page.get_by_label("version 2").bounding_box()
        x, y = box["x"] + 0.4 * box["width"], box["y"] + 0.6 * box["height"]
        for step in range(4):
            points = [{"x": x + right * step / 3, "y": y + down * step / 3}]
            screen.send(
                "Input.dispatchTouchEvent",
                {"type": "touchMove" if step else "touchStart", "touchPoints": points},
            )
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        return page.locator(".version output").nth(1).inner_text()

    assert swipe(*across) == "\u2013"
    rating = int(swipe(*along))
    expect(page.locator("#status")).to_have_text("Saved")
    assert 60 < rating == served.stored()[1]
    assert int(swipe(0, 0)) == pytest.approx(40, abs=3)


def test_a_name_in_another_case_is_the_same_listener_and_is_told(page, served):
    number, systems = served.study.order("Kay")[0]
    served.study.save(Answers("Kay", {number: dict.fromkeys(systems, 100)}, [number], is_trained=True))
    page.goto(f"{served.url}?listener=+kay")
    expect(page.locator("#who")).to_have_text(
        "Listening as Kay, carrying on with 1 of 2 trials finished. Not you?"
    )
    expect(page.locator("#heading")).to_have_text("Trial 2 of 2")
    rate(page, "1 End")
    assert [answers.listener for answers in served.study.all_answers()] == ["Kay"]


def test_a_blank_name_or_a_failed_load_has_a_way_on(page, served):
    page.goto(f"{served.url}?listener=+")
    expect(page.locator("#problem")).to_contain_text("needs a name")
    held = []
    page.route(re.compile("audio/0"), lambda route: route.continue_() if held else held.append(route))
    page.get_by_label("Your name").fill("Kay")
    with page.expect_request(re.compile("audio/0")):
        press(page, "Enter")
    expect(page.get_by_text("Loading…")).to_be_visible()
    held[0].abort()
    expect(page.locator("#problem")).to_contain_text("cannot be reached")
    page.get_by_text("Load again").click()
    expect(page.locator("#heading")).to_contain_text("Training")


def test_twelve_versions_are_in_sight_at_any_width(page, served):
    served.stop()
    served.start(
        [
            replace(t, stimuli=t.stimuli | dict.fromkeys("abcdefgh", t.stimuli[REFERENCE]))
            for t in served.trials
        ]
    )
    served.open_trial(page)
    buttons = page.locator("#desk button")
    for width in (PHONE["width"], 810, DESKTOP["width"]):
        page.set_viewport_size(PHONE | {"width": width})
        boxes = buttons.evaluate_all("all => all.map(button => button.getBoundingClientRect().toJSON())")
        assert len(boxes) == 13
        assert all(0 <= box["left"] < box["right"] <= width for box in boxes)
        assert boxes[-1]["bottom"] - boxes[0]["top"] < PHONE["height"]
        assert buttons.evaluate_all("all => all.every(button => button.scrollWidth <= button.clientWidth)")
        assert fits_the_screen(page)


def test_a_switch_fades_out_and_then_in_and_the_region_loops(page, served):
    page.goto(served.url)
    heard = np.array([channel.split() for channel in page.evaluate(RENDER_A_SWITCH)], float)
    first, second = heard / (1 + (np.arange(48_000) / 48_000 - 0.05) % 0.7)
    assert np.minimum(first, second).max() < 1e-3
    np.testing.assert_allclose(first[4800:24_000], 1, atol=1e-3)
    start = 24_000 + (first[24_000:] < 0.9999).argmax()
    rise = np.sin(np.linspace(0, np.pi / 2, 240)) ** 2
    np.testing.assert_allclose(first[start : start + 240], rise[::-1], atol=0.03)
    np.testing.assert_allclose(second[start + 240 : start + 480], rise, atol=0.03)
    np.testing.assert_allclose([*second[26_000:35_000], *second[37_000:43_000], second[-1]], 1, atol=1e-3)
