import json
import shutil
import socket
from pathlib import Path

import numpy as np
import pytest
from commands import exit_status

from vcnac.audio import read_audio, write_audio
from vcnac.evaluate.choices import Choice
from vcnac.evaluate.listening import server
from vcnac.evaluate.listening.analysis import excluded_listeners
from vcnac.evaluate.listening.stimuli import loudness, low_passed, matched, trials_for
from vcnac.evaluate.listening.study import LOW_ANCHOR, MID_ANCHOR, REFERENCE, Answers, Study, held_study
from vcnac.evaluate.workspace import WORK_FOLDER, Workspace
from vcnac.layouts import STEREO, SURROUND


def noise(channels):
    return np.random.default_rng(0).normal(0, 0.1, (channels, 28_800))


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("listen")
    (folder / "in").mkdir()
    write_audio(folder / "in/song.wav", noise(2), 48_000, STEREO)
    write_audio(folder / "in/film.wav", noise(6), 48_000, SURROUND)
    workspace, opus = Workspace(folder / "in", folder / "test"), Choice("opus", 64)
    trials = [trial for name in workspace.names for trial in trials_for(name, workspace, {opus: opus.open()})]
    Study.create(folder / "test", trials)
    return folder


@pytest.fixture
def study(built, tmp_path, monkeypatch):
    shutil.copytree(built, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Study(Path("test"))


@pytest.fixture
def run(capsys):
    def run(command, status=0):
        code = exit_status("listen", *command.split())
        out, err = capsys.readouterr()
        assert code == status, err
        return out + err

    return run


def client_of(study):
    return server.create_app(study).test_client()


def put(study, path, changes, final=False, plan=None):
    answer = {"changes": changes, "final": final}
    return client_of(study).put(f"/trials/{path}&plan={plan or study.plan_id}", json=answer)


def changes_to(*ratings, time=1):
    return [[slot, rating, time] for slot, rating in enumerate(ratings, 1) if rating is not None]


def ratings(reference=100, anchor=40, opus=60):
    return {REFERENCE: reference, LOW_ANCHOR: 20, MID_ANCHOR: anchor, "opus:64": opus}


@pytest.mark.parametrize("hertz", [3500, 7000])
def test_anchors_are_flat_then_steep_and_on_time(hertz):
    response = np.fft.rfft(np.fft.ifftshift(low_passed(np.eye(1, 48_000, 24_000), hertz)[0]))
    assert np.abs(response[: hertz + 1] - 1).max() < 10 ** (0.1 / 20) - 1
    assert np.abs(response[hertz + 500 :]).max() < 10 ** (-50 / 20)


def test_trials_have_the_papers_conditions_and_one_loudness(study):
    assert [trial.condition for trial in study.trials] == ["front", "rear", "downmix", "stereo"]
    for trial in study.trials:
        assert trial.stimuli.keys() == ratings().keys()
        for name in trial.stimuli.values():
            assert loudness(read_audio(study.out / WORK_FOLDER / name)[0]) == pytest.approx(-23, abs=0.05)
    rear = read_audio(study.out / WORK_FOLDER / study.trials[1].stimuli[REFERENCE])[0]
    assert np.corrcoef(rear.ravel(), noise(6)[4:].ravel())[0, 1] > 0.999


def test_matching_turns_everything_down_rather_than_clip():
    spiky = 0.01 * noise(1)
    spiky[0, 100] = 1
    levelled = matched({REFERENCE: noise(1), "spiky": spiky, "silent": 0 * spiky})
    assert np.abs(levelled["spiky"]).max() == 1
    assert loudness(levelled["spiky"]) == pytest.approx(loudness(levelled[REFERENCE]), abs=0.05)
    assert not levelled["silent"].any()


def test_each_listener_has_a_lasting_order_of_their_own(study):
    assert study.order("a") == Study(study.out).order("a") != study.order("b")
    assert study.order("Zoe\u0308  B") == study.order("zo\u00eb b") != study.order("zo\u00eb b", "training")
    firsts = [study.order(str(listener))[0] for listener in range(100)]
    assert len({number for number, _ in firsts}) == len({systems[0] for _, systems in firsts}) == 4


def test_nothing_but_the_sound_tells_signals_apart(study):
    client = client_of(study)
    replies = [client.get(f"/trials/0/audio/{slot}?listener=a&plan={study.plan_id}") for slot in range(5)]
    assert len({str(reply.headers) for reply in replies}) == 1
    number, systems = study.order("a")[0]
    for reply, system in zip(replies, [REFERENCE, *systems], strict=True):
        assert reply.data == (study.out / WORK_FOLDER / study.trials[number].stimuli[system]).read_bytes()
    assert not any(system in client.get("/progress?listener=a").text for system in systems)


def test_answers_survive_a_restart(study):
    put(study, "0?listener=../a", changes_to(1, 2, 3, 100), final=True)
    put(study, "1?listener=../a", changes_to(None, 7, None, 0))
    reopened = Study.create(study.out, study.trials)
    progress = client_of(reopened).get("/progress?listener=../a").json
    assert (progress["position"], progress["ratings"]) == (1, [None, 7, None, 0])
    number, systems = study.order("../a")[0]
    assert reopened.all_answers()[0].ratings[number] == dict(zip(systems, [1, 2, 3, 100], strict=True))
    with pytest.raises(ValueError, match="has answers to a test of other audio"):
        Study.create(study.out, study.trials[:2])


def test_answers_of_the_first_release_are_carried_on(study):
    last = study.order("a")[-1][0]
    stored = {"listener": "a", "ratings": {last: ratings()}, "finished": [last]}
    (study.folder / "answers/ca978112ca1bbdca.json").write_text(json.dumps(stored))
    positions = [
        put(study, f"{n}?listener=A", changes_to(1, 2, 3, 100), True).json["position"] for n in range(3)
    ]
    assert positions == [1, 2, 4]
    assert [answers.ratings[last] for answers in study.all_answers()] == [ratings()]


@pytest.mark.parametrize("given", [(1, 2, None, 100), (1, 2, 3, 4)])
def test_a_trial_stays_open_without_every_rating_and_a_100(given, study):
    progress = put(study, "0?listener=a", changes_to(*given), final=True).json
    assert (progress["position"], progress["ratings"]) == (0, list(given))


@pytest.mark.parametrize(
    ("path", "changes", "plan", "status"),
    [
        ("0?listener=a", changes_to(101), None, 400),
        ("0?listener=a", changes_to("4"), None, 400),
        ("0?listener=a", changes_to(1, 2, 3, 4, 5), None, 400),
        ("0?listener=a", [[0, 100, 1]], None, 400),
        ("0?listener=a", None, None, 400),
        ("0?listener=", changes_to(100), None, 400),
        ("1?listener=a", changes_to(100), None, 409),
        ("4?listener=a", changes_to(100), None, 404),
        ("0?listener=a", changes_to(100), "another", 410),
    ],
)
def test_bad_answers_are_refused(path, changes, plan, status, study):
    reply = put(study, path, changes, plan=plan)
    assert (reply.status_code, list(reply.json)) == (status, ["error"])
    assert study.all_answers() == []


def test_post_screening():
    def listener(slips, **slip):
        return {number: ratings(**slip) if number in slips else ratings() for number in range(20)}

    panel = {name: listener([]) for name in "abc"} | {
        "three slips": listener(range(3), reference=89),
        "four slips": listener(range(4), reference=89),
        "on the line": listener(range(20), reference=90, anchor=90),
        "no treble": listener(range(4), anchor=91),
    }
    assert excluded_listeners(panel).keys() == {"four slips", "no treble"}
    panel["a"] = listener([0], anchor=91)  # Now over a quarter miss the anchor in that trial.
    assert excluded_listeners(panel).keys() == {"four slips"}


def test_results(study, run):
    assert "nobody has finished" in run("--out test --results", status=1)
    for listener, answer in {
        "a": ratings(opus=50),
        "b": ratings(opus=70),
        "=c": ratings(10, opus=100),
    }.items():
        study.save(Answers(listener, {3: answer, 0: {REFERENCE: 5}}, finished=[3]))
    out = run("--out test --results")
    assert "2 of 3 listeners passed" in out
    assert "Excluded =c: rated the hidden reference below 90 in 1 of 1 trials" in out
    assert "60.0 ±127.1" in out
    assert "front" not in out
    assert "'=c,song.wav,stereo,opus:64,100,rated" in (study.folder / "ratings.csv").read_text()
    plot = (study.folder / "results.svg").read_text()
    assert all(text in plot for text in ("opus:64", "MUSHRA", "stereo: 2 listeners", "95% confidence"))

    for listener in "ab":
        study.save(Answers(listener, {3: ratings(10)}, finished=[3]))
    out = run("--out test --results", status=1)
    assert "excluded every listener" in out
    assert "wrote" not in out
    assert sorted(path.name for path in study.folder.glob("r*")) == ["ratings.csv"]


def test_the_command_builds_and_serves_on_loopback(study, run, tiny_model, monkeypatch):
    served = []

    def serve_once(self):
        served.append((self.server_address[0], self.app.test_client()))
        self.server_close()

    monkeypatch.setattr(server.BaseWSGIServer, "serve_forever", serve_once)
    write_audio("in/film.wav", 0 * noise(6), 48_000, SURROUND)
    out = run(f"in --out new --model {tiny_model} --against opus:12 --port 0")
    assert "leaving out film.wav: too quiet" in out
    assert "1 trial at http://127.0.0.1:" in out
    ((address, client),) = served
    assert address == "127.0.0.1"
    assert len(client.get("/progress?listener=a").json["ratings"]) == 5
    assert client.get("/progress?listener=a", headers={"Host": "elsewhere.test"}).status_code == 400


def test_a_test_that_is_being_served_is_not_rebuilt(study, run, tiny_model):
    with held_study(study.out, study.trials):
        assert "another run" in run(f"in/song.wav --out test --model {tiny_model} --port 0", status=1)
    assert Study(study.out).plan_id == study.plan_id


def test_refusals(study, run):
    assert "has no listening test" in run("--out in", status=1)
    assert "needs DIR" in run("--out test --against opus:12", status=1)
    assert "at most 9 systems" in run("in --out new" + " --against opus:6,7,8,9,10,11,12,13,14", status=1)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "vcnac: error:" in run(f"--out test --port {taken.getsockname()[1]}", status=1)
