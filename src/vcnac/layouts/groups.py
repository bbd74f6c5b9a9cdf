"""How any layout rides in groups of mono, stereo and 5.1. This is part of docs/format.md."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from vcnac.layouts import ambisonics
from vcnac.layouts.mixing import mix_matrix
from vcnac.layouts.names import MONO, STEREO, Kind, Layout, layout_with

_PARTNERS = {
    "SL": "SR",
    "FLC": "FRC",
    **{f"{place}L": f"{place}R" for place in ("TF", "TB", "D", "W", "SD", "TS", "BF")},
}


@dataclass(frozen=True, eq=False)
class Group:
    """Channels that the model codes together."""

    coded: Layout
    gains_in: np.ndarray
    """[coded.channels, the layout's channels]"""
    gains_out: np.ndarray
    """The other way. The groups' outputs add up to the layout."""


@cache
def groups_of(layout: Layout) -> tuple[Group, ...]:
    if layout.kind == Kind.SPEAKERS:
        return _speaker_groups(layout)
    if layout.kind == Kind.DISCRETE:
        return tuple(_picked(MONO, row[None]) for row in np.eye(layout.channels, dtype=np.float32))
    order, from_ambix = ambisonics.order_of(layout), ambisonics.from_ambix(layout)
    waves = ambisonics.plane_waves(ambisonics.beams(order), order)
    gains_in = (np.linalg.pinv(waves) @ np.linalg.pinv(from_ambix)).astype(np.float32)
    gains_out = (from_ambix @ waves).astype(np.float32)
    return tuple(
        Group(STEREO, gains_in[beam : beam + 2], gains_out[:, beam : beam + 2])
        for beam in range(0, len(gains_in), 2)
    )


def _speaker_groups(layout: Layout) -> tuple[Group, ...]:
    """First the speakers that 5.1 has room for, then the others in pairs of left and right, or alone."""
    rows = dict(zip(layout.speakers, np.eye(layout.channels, dtype=np.float32), strict=True))
    surrounds = ("BL", "BR") if rows.keys() & {"BL", "BR"} else ("SL", "SR")
    bed = layout_with(rows.keys() & {"FL", "FR", "FC", "LFE", *surrounds})
    groups = []
    if bed.speakers:
        picked = np.stack([rows.pop(speaker) for speaker in bed.speakers])
        groups.append(_picked(bed.coded, mix_matrix(bed, bed.coded) @ picked))
    while rows:
        first = next(iter(rows))
        picked = np.stack([rows.pop(speaker) for speaker in (first, _PARTNERS.get(first)) if speaker in rows])
        groups.append(_picked(STEREO if len(picked) == 2 else MONO, picked))
    return tuple(groups)


def _picked(coded: Layout, gains: np.ndarray) -> Group:
    return Group(coded, gains, gains.T)
