"""Several models side by side."""

import shutil
from pathlib import Path

import pytest
import torch
from sounds import RATE, speech

import vcnac
from vcnac.model.shipped import FILE_NAME, SHIPPED


@pytest.fixture(scope="module")
def tiny(tiny_model):
    return vcnac.load(tiny_model, "cpu")


@pytest.mark.parametrize("name", SHIPPED)
def test_a_name_loads_the_model_of_its_id(tiny, name):
    shipped = tiny.for_model(SHIPPED[name])
    assert shipped.model_id == vcnac.load(name).model_id == SHIPPED[name]
    assert tiny.for_model(SHIPPED[name]) is shipped is shipped.for_model(SHIPPED[name])
    assert vcnac.Codes([[0]], "mono", model=name).model == SHIPPED[name]


def test_each_item_of_a_list_is_decoded_by_its_own_model(codec, tiny):
    ours, theirs = (each.encode(speech(0.2), RATE) for each in (tiny, codec))
    bare = vcnac.Codes(ours.tokens, "mono")
    assert (ours.model, theirs.model, bare.model) == (tiny.model_id, codec.model_id, None)
    expected = [tiny.decode(ours), codec.decode(theirs), tiny.decode(ours)]
    torch.testing.assert_close(tiny.decode([ours, theirs, bare]), expected, atol=1e-4, rtol=0)


def test_tokens_of_a_model_that_is_not_at_hand_are_refused(codec, tiny):
    clips = [each.encode(speech(0.1), RATE) for each in (codec, tiny)]
    with pytest.raises(ValueError, match=f"item 1 .*{tiny.model_id}.*{codec.model_id}"):
        codec.decode(clips)


def test_a_run_s_folder_with_a_shipped_model_s_name(tiny, tiny_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("v1").mkdir()
    assert vcnac.load("v1").model_id == SHIPPED["v1"]
    shutil.copy(tiny_model, Path("v1", FILE_NAME))
    assert vcnac.load("./v1").model_id == vcnac.load(Path("v1")).model_id == tiny.model_id
    with pytest.raises(ValueError, match=r"both .* write \./v1"):
        vcnac.load("v1")
