import numpy as np
import pytest

from vcnac.layouts import (
    LAYOUTS,
    MONO,
    STEREO,
    SURROUND,
    Layout,
    groups_of,
    layout_named,
    layout_of,
    mix_matrix,
)
from vcnac.layouts.ambisonics import plane_waves
from vcnac.layouts.names import SPEAKER_BITS, layout_with

H = 0.5**0.5


@pytest.mark.parametrize(
    ("source", "target", "gains"),
    [
        ("5.1", "stereo", [[1, 0, H, 0, H, 0], [0, 1, H, 0, 0, H]]),
        ("5.1(side)", "stereo", [[1, 0, H, 0, H, 0], [0, 1, H, 0, 0, H]]),
        ("5.1", "mono", [[H, H, 1, 0, 0.5, 0.5]]),
        ("5.1", "quad", [[1, 0, H, 0, 0, 0], [0, 1, H, 0, 0, 0], [0, 0, 0, 0, 1, 0], [0, 0, 0, 0, 0, 1]]),
        ("5.1", "3.0", [[1, 0, 0, 0, H, 0], [0, 1, 0, 0, 0, H], [0, 0, 1, 0, 0, 0]]),
        ("quad", "stereo", [[1, 0, H, 0], [0, 1, 0, H]]),
        ("stereo", "mono", [[H, H]]),
        ("mono", "stereo", [[H], [H]]),
        ("mono", "5.1", [[0], [0], [1], [0], [0], [0]]),
        ("stereo", "5.1", np.eye(6, 2)),
        ("5.1(side)", "5.1", np.eye(6)),
        ("2.1", "5.1", np.eye(6)[:, [0, 1, 3]]),
        ("quad(side)", "5.1", np.eye(6)[:, [0, 1, 4, 5]]),
    ],
)
def test_gains_follow_bs775(source, target, gains):
    matrix = mix_matrix(layout_named(source), layout_named(target))
    assert matrix.dtype == np.float32
    np.testing.assert_allclose(matrix, gains, atol=1e-6)


FIELDS = [layout_named("ambisonic", channels) for channels in (4, 9, 16)]
OTHERS = [
    "discrete 1",
    "discrete 64",
    "b-format 3",
    "b-format 4",
    "b-format 11",
    "b-format 16",
    "TFL+TBR+LFE2",
]
EVERY = [*LAYOUTS.values(), *FIELDS, *map(layout_named, OTHERS), layout_with(SPEAKER_BITS)]


@pytest.mark.parametrize("layout", EVERY, ids=lambda layout: layout.name[:12])
def test_each_layout_rides_in_its_groups_unchanged(layout):
    groups = groups_of(layout)
    assert {group.coded for group in groups} <= {MONO, STEREO, SURROUND}
    there_and_back = sum(group.gains_out @ group.gains_in for group in groups)
    np.testing.assert_allclose(there_and_back, np.eye(layout.channels), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("quad(side)", "6"),
        ("6.1", "61"),
        ("7.1", "62"),
        ("5.1.4", "622"),
        ("7.1.4", "6222"),
        ("ambisonic 1", "222"),
    ],
)
def test_the_groups_are_those_of_the_specification(name, groups):
    assert "".join(str(group.coded.channels) for group in groups_of(layout_named(name))) == groups


@pytest.mark.parametrize("target", [SURROUND, STEREO, MONO], ids=lambda layout: layout.name)
def test_every_speaker_but_the_lfe_is_heard_in_a_downmix(target):
    layout = layout_with(SPEAKER_BITS)
    heard = dict(zip(layout.speakers, mix_matrix(layout, target).max(axis=0) > 0.2, strict=True))
    assert all(is_heard for speaker, is_heard in heard.items() if "LFE" not in speaker)


def test_the_harmonics_are_sn3d_and_b_format_peaks_at_one():
    directions = np.random.default_rng(0).normal(size=(40_000, 3))
    waves = plane_waves(directions / np.linalg.norm(directions, axis=1, keepdims=True), 3)
    powers = 1 / (2 * np.sqrt(np.arange(16)).astype(int) + 1)
    np.testing.assert_allclose(waves @ waves.T / len(directions), np.diag(powers), atol=0.01)
    peaks = (mix_matrix(FIELDS[2], layout_named("b-format 16")) @ waves).max(axis=1)
    np.testing.assert_allclose(peaks, [H] + [1] * 15, atol=0.01)


@pytest.mark.parametrize(
    ("name", "left"), [("ambisonic 1", [1, 1, 0, 0]), ("b-format 4", [H, 0, 1, 0]), ("b-format 3", [H, 0, 1])]
)
def test_a_sound_from_the_left_renders_to_the_left(name, left):
    np.testing.assert_allclose(mix_matrix(layout_named(name), STEREO) @ left, [1, 0], atol=1e-6)


def test_film_order_is_l_c_r_ls_rs_lfe():
    assert [SURROUND.speakers[i] for i in SURROUND.film_order] == ["FL", "FC", "FR", "BL", "BR", "LFE"]


def test_unsupported_layouts_are_refused_with_the_supported_list():
    for name in ("9.9", "FR+FL", "FL+FL", "", None):
        with pytest.raises(ValueError, match=r"not supported.*mono, stereo, 5\.1"):
            layout_named(name)
    with pytest.raises(ValueError, match="up to 64 channels, not 65"):
        layout_of(65)
    with pytest.raises(ValueError, match="4, 9, 16 channels, not 6"):
        layout_named("ambisonic", 6)
    with pytest.raises(ValueError, match="no rule to mix"):
        mix_matrix(Layout("mixed", ("FL", "AMBI0")), STEREO)
