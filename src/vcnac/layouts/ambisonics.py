"""The geometry of sound fields. Directions are unit vectors: x to the front, y to the left and z up."""

import math

import numpy as np

from vcnac.layouts.names import Kind, Layout

# Each B-format channel's place in AmbiX, and its gain over that channel.
_FURSE_MALHAM = {
    letter: (acn, math.sqrt(power))
    for acn, (letter, power) in enumerate(
        zip(
            "WYZXVTRSUQOMKLNP",
            [1 / 2, 1, 1, 1, 4 / 3, 4 / 3, 1, 4 / 3, 4 / 3, 8 / 5, 9 / 5, 45 / 32, 1, 45 / 32, 9 / 5, 8 / 5],
            strict=True,
        )
    )
}
_GOLDEN = (1 + 5**0.5) / 2
# With their opposites, the corners of an octahedron, an icosahedron and a dodecahedron.
_AXES = {
    1: [(1, 0, 0), (0, 1, 0), (0, 0, 1)],
    2: [np.roll((0, 1, sign * _GOLDEN), shift) for shift in range(3) for sign in (1, -1)],
    3: [np.roll((0, 1 / _GOLDEN, sign * _GOLDEN), shift) for shift in range(3) for sign in (1, -1)]
    + [(1, y, z) for y in (1, -1) for z in (1, -1)],
}


def order_of(layout: Layout) -> int:
    return math.isqrt(len(from_ambix(layout).T)) - 1


def from_ambix(layout: Layout) -> np.ndarray:
    """Gains [layout.channels, channels of AmbiX of its order]."""
    if layout.kind == Kind.AMBISONIC:
        return np.eye(layout.channels)
    places, gains = zip(*(_FURSE_MALHAM[letter] for letter in layout.speakers), strict=True)
    return np.eye((math.isqrt(max(places)) + 1) ** 2)[list(places)] * np.array(gains)[:, None]


def beams(order: int) -> np.ndarray:
    """Directions [beams, 3], each followed by its opposite, that together hold a field of this order.

    They cover the sphere so evenly that their levels alone point to a source. So its direction survives
    where the codec keeps a band's level but not its waveform, which the signs of AmbiX's channels would not.
    """
    axes = np.array(_AXES[order], float)
    axes /= np.linalg.norm(axes, axis=1, keepdims=True)
    return np.stack([axes, -axes], 1).reshape(-1, 3)


def plane_waves(directions: np.ndarray, order: int) -> np.ndarray:
    """AmbiX gains [channels, directions] of a sound from each of `directions` [directions, 3]."""
    x, y, z = directions.T
    second, tilted, flat = 3**0.5, (3 / 8) ** 0.5 * (5 * z**2 - 1), (5 / 8) ** 0.5
    degrees = [
        [np.ones_like(x)],
        [y, z, x],
        [second * x * y, second * y * z, (3 * z**2 - 1) / 2, second * x * z, second * (x**2 - y**2) / 2],
        [
            flat * y * (3 * x**2 - y**2),
            15**0.5 * x * y * z,
            tilted * y,
            z * (5 * z**2 - 3) / 2,
            tilted * x,
            15**0.5 * z * (x**2 - y**2) / 2,
            flat * x * (x**2 - 3 * y**2),
        ],
    ]
    return np.concatenate(degrees[: order + 1])
