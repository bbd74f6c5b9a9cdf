import numpy as np
import pytest

from vcnac.layouts import (
    LAYOUTS,
    MONO,
    STEREO,
    SURROUND,
    Layout,
    layout_named,
    layout_of,
    mix_matrix,
    pick_matrix,
)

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


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_each_layout_rides_in_its_coded_layout_unchanged(layout):
    assert layout.coded in (MONO, STEREO, SURROUND)
    there, back = mix_matrix(layout, layout.coded), pick_matrix(layout.coded, layout)
    np.testing.assert_array_equal(back @ there, np.eye(layout.channels))


def test_film_order_is_l_c_r_ls_rs_lfe():
    assert [SURROUND.speakers[i] for i in SURROUND.film_order] == ["FL", "FC", "FR", "BL", "BR", "LFE"]


def test_unsupported_layouts_are_refused_with_the_supported_list():
    with pytest.raises(ValueError, match=r"7\.1.*mono, stereo, 5\.1"):
        layout_named("7.1")
    with pytest.raises(ValueError, match=r"8 channels.*mono, stereo, 5\.1"):
        layout_of(8)
    with pytest.raises(ValueError, match="AMBI0"):
        mix_matrix(Layout("mixed", ("FL", "AMBI0")), STEREO)
