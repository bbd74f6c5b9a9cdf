"""Takes a layout's channels to the model's groups, and back."""

from dataclasses import dataclass
from functools import cache
from itertools import accumulate, pairwise

import numpy as np
import torch

from vcnac.layouts import Kind, Layout, ambisonics, groups_of, mix_matrix
from vcnac.runtime.batches import BatchItem, Route
from vcnac.runtime.resampling import Stretch, convert
from vcnac.runtime.steering import memory, steered


@cache
def routes_in(layout: Layout) -> list[Route]:
    return [_route(group.coded, group.gains_in) for group in groups_of(layout)]


def encoding_items(audio: Stretch, tokens: np.ndarray, layout: Layout) -> list[BatchItem]:
    """One for each group of `tokens` [groups, codebooks, frames]."""
    return [BatchItem(audio, own, route) for own, route in zip(tokens, routes_in(layout), strict=True)]


@dataclass(eq=False)
class Rendering:
    """How one clip's or stream's groups become the output. A lone group goes straight there."""

    routes: list[Route]
    channels: list[int]
    """What each group delivers."""
    gains: np.ndarray | None
    steers: bool = False
    _earlier: np.ndarray | None = None
    """As much of what the groups delivered as the steering still needs."""

    def blank(self, rate: int, start: int, samples: int) -> Stretch:
        """Room for all that the groups deliver."""
        return Stretch(np.empty((sum(self.channels), samples), np.float32), rate, start)

    def items(self, room: Stretch, tokens: np.ndarray) -> list[BatchItem]:
        shares = [room.samples[start:stop] for start, stop in pairwise(accumulate(self.channels, initial=0))]
        by_group = tokens.reshape(len(shares), *tokens.shape[-2:])
        return [
            BatchItem(Stretch(share, room.rate, room.start), own, route)
            for share, own, route in zip(shares, by_group, self.routes, strict=True)
        ]

    def output(self, room: Stretch) -> np.ndarray:
        """Call it with each room in turn."""
        if self.steers:
            for piece in room.pieces():
                self._steer(piece)
        if self.gains is None:
            return room.samples
        mixed = Stretch(np.empty((len(self.gains), room.samples.shape[1]), np.float32), room.rate, room.start)
        for piece in mixed.pieces():
            convert(room, piece, self.gains)
        return mixed.samples

    def _steer(self, piece: Stretch) -> None:
        earlier = piece.samples[:, :0] if self._earlier is None else self._earlier
        beams = np.concatenate([earlier, piece.samples], 1)
        piece.samples[:] = steered(torch.from_numpy(beams), piece.rate)[:, earlier.shape[1] :].numpy()
        self._earlier = beams[:, -memory(piece.rate) :]


def rendering_of(source: Layout, output: Layout, model_renders: bool) -> Rendering:
    first, *others = groups = groups_of(source)
    mix = mix_matrix(source, output)
    is_plain = output.channels == output.coded.channels and len(groups_of(output)) == 1
    if output != source and output.kind == Kind.SPEAKERS and not is_plain:
        raise ValueError(f"{source.name} decodes to mono, stereo, 5.1 or itself, not to {output.name}")
    if others:
        gains = _unless_identity(mix @ np.concatenate([group.gains_out for group in groups], 1))
        channels = [group.coded.channels for group in groups]
        steers = source.kind in (Kind.AMBISONIC, Kind.B_FORMAT) and ambisonics.order_of(source) == 1
        return Rendering([Route(count, None) for count in channels], channels, gains, steers)
    made = groups_of(output)[0] if model_renders else first
    route = _route(made.coded, made.gains_out if model_renders else mix @ made.gains_out)
    return Rendering([route], [output.channels], None)


def _route(coded: Layout, gains: np.ndarray) -> Route:
    return Route(coded.channels, _unless_identity(gains))


def _unless_identity(gains: np.ndarray) -> np.ndarray | None:
    return None if np.array_equal(gains, np.eye(len(gains))) else gains
