"""The report and the listening test, in a real browser."""

import shutil
import threading

import numpy as np
import pytest

from vcnac.audio import write_audio
from vcnac.evaluate.choices import Choice
from vcnac.evaluate.listening.server import open_server
from vcnac.evaluate.listening.stimuli import trials_for
from vcnac.evaluate.listening.study import Study
from vcnac.evaluate.metrics import MEASURED
from vcnac.evaluate.report import write_report
from vcnac.evaluate.scoring import Evaluation
from vcnac.evaluate.summary import summarise
from vcnac.evaluate.workspace import Workspace
from vcnac.layouts import MONO

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")

NAME = "<img src=x onerror=alert(1)>.wav"
SYSTEMS = {choice: choice.open() for choice in [Choice("opus", 24)]}

# Renders a second of the player's output, switching between two steady signals halfway.
RENDER_A_SWITCH = """async () => {
    const { Player } = await import("./pages/player.js");
    const player = new Player();
    const context = (player.context = new OfflineAudioContext(1, 48000, 48000));
    const resume = context.resume.bind(context);
    context.resume = () => {};
    context.decodeAudioData = (slope) => {
        const buffer = context.createBuffer(1, 96000, 48000);
        buffer.getChannelData(0).forEach((_, i, samples) => (samples[i] = (slope * i) / 48000));
        return buffer;
    };
    await player.load([1, 0.9]);
    player.setRegion(1, 1.7);
    player.play();
    context.suspend(0.5).then(() => (player.select(1), resume()));
    return [...(await context.startRendering()).getChannelData(0)];
}"""


@pytest.fixture(scope="module")
def browser():
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    page, errors = browser.new_page(), []
    page.on("pageerror", lambda error: errors.append(error))
    yield page
    page.close()
    assert not errors


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "in").mkdir()
    for seed, name in enumerate([NAME, "plain.wav"]):
        write_audio(
            tmp_path / "in" / name, np.random.default_rng(seed).normal(0, 0.1, (1, 80_000)), 16_000, MONO
        )
    return Workspace(tmp_path / "in", tmp_path / "out")


@pytest.fixture
def served(workspace):
    trials = [trial for name in workspace.names for trial in trials_for(name, workspace, SYSTEMS)]
    study = Study.create(workspace.out, trials)
    server = open_server(study, "127.0.0.1", 0)
    threading.Thread(target=server.serve_forever).start()
    yield study, f"http://127.0.0.1:{server.port}/"
    server.shutdown()


def test_the_report_works_from_disk_and_keeps_its_place(page, workspace):
    evaluation, requested = Evaluation(workspace, SYSTEMS, skip=MEASURED[1:]), []
    for name in workspace.names:
        evaluation.add(name)
    page.on("request", lambda request: requested.append(request.url))
    page.goto(write_report(evaluation, summarise(evaluation.files)).as_uri())
    page.get_by_text(NAME).click()
    page.wait_for_function("[...document.querySelectorAll('.plot, [open] img')].every(i => i.naturalWidth)")

    source, opus = page.locator("[open] button").all()
    source.click()
    page.evaluate("window.audio = document.querySelector('audio')")
    page.wait_for_function("audio.currentTime > 0")
    page.evaluate("audio.pause(), (audio.currentTime = 3)")
    page.evaluate("audio.addEventListener('playing', () => (window.resumedAt = [audio.currentTime]))")
    page.keyboard.press("1")
    assert page.wait_for_function("window.resumedAt").json_value() == [pytest.approx(3, abs=0.3)]
    assert page.evaluate("audio.currentSrc").endswith(opus.get_attribute("data-audio"))
    assert all(url.startswith(("file:", "data:")) for url in requested)


def test_a_listener_finishes_by_keyboard_across_a_reload(page, served):
    (study, url), expect = served, playwright.expect

    def press(keys):
        for key in keys.split():
            page.keyboard.press(key)

    page.goto(url)
    page.get_by_label("Your name").fill("<b>")
    press("Enter")
    expect(page.locator("#heading")).to_have_text("Trial 1 of 2")
    press("1 End ArrowRight ArrowDown Shift+ArrowDown Enter")
    expect(page.locator("#status")).to_have_text("Saved")
    expect(page.locator("#play")).to_have_text("Pause")
    assert [slider.is_enabled() for slider in page.locator(".version input").all()] == [
        False,
        True,
        False,
        False,
    ]

    page.reload()
    expect(page.locator(".version output").nth(1)).to_have_text("44")
    expect(page.locator("#next")).to_be_disabled()
    press("3 ArrowUp 4")
    page.get_by_label("version 4").click()
    press("Enter Enter")
    expect(page.locator("#heading")).to_have_text("Trial 2 of 2")
    press("1 End 2 End 3 End 4 End Enter")
    expect(page.locator("#thanks")).to_be_visible()

    answers, (number, systems) = study.answers("<b>"), study.order("<b>")[0]
    assert [answers.ratings[number][system] for system in systems] == [100, 44, 55, 50]
    assert sorted(answers.finished) == [0, 1]


def test_switching_leaves_no_gap_and_the_region_loops(page, served):
    page.goto(served[1])
    heard = np.array(page.evaluate(RENDER_A_SWITCH))
    position = 1 + (np.arange(48_000) / 48_000 - 0.05) % 0.7
    gain = heard / position
    np.testing.assert_allclose(gain[4800:24_000], 1, atol=1e-3)
    assert gain[24_000:25_000].min() > 0.899
    np.testing.assert_allclose(gain[25_000:35_000], 0.9, atol=1e-3)
    np.testing.assert_allclose(gain[37_000:], 0.9, atol=1e-3)
