"""A voice link over UDP on loopback, at 12 kbit/s, through a network that loses and reorders packets.

python examples/udp_link.py examples/speech.flac heard.wav [LOSS]

Both ends follow one simulated clock, which ticks once a frame. In a call, each has its sound card's.
"""

import random
import socket
import struct
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch

import vcnac
from vcnac.audio import read_audio, write_audio
from vcnac.packets import JitterBuffer, Redundancy

NUMBER = struct.Struct("!I")  # Of a packet's last frame. RTP would carry this as its timestamp.
JITTER = 2  # The most ticks that the network takes.
DELAY = JITTER + 1  # One more, for the next packet's copy of a lost frame.


def sender(encoder: vcnac.StreamEncoder, blocks: list[np.ndarray]) -> Iterator[bytes]:
    def frames() -> Iterator[torch.Tensor]:
        for block in blocks:
            yield from encoder.push(block).unbind(-1)
        yield from encoder.flush().unbind(-1)

    redundancy = Redundancy(codebooks=12, frames=1)
    for number, frame in enumerate(frames()):
        yield NUMBER.pack(number) + redundancy.pack(frame[..., None])


def network(datagrams: Iterator[bytes], loss: float) -> Iterator[list[bytes]]:
    """What gets through at each tick, until the last frame has been played."""
    chance, due = random.Random(0), defaultdict(list)
    for tick, datagram in enumerate(datagrams):
        if chance.random() >= loss:
            due[tick + chance.randint(0, JITTER)].append(datagram)
        yield due.pop(tick, [])
    for later in range(tick + 1, tick + 1 + DELAY):
        yield due.pop(later, [])


def receive(inbox: socket.socket, buffer: JitterBuffer) -> None:
    with suppress(BlockingIOError):
        while True:
            datagram = inbox.recv(65536)
            with suppress(ValueError, struct.error):  # A wrong packet counts as lost.
                buffer.put(*NUMBER.unpack_from(datagram), datagram[NUMBER.size :])


def play(decoder: vcnac.StreamDecoder, tokens: torch.Tensor | None) -> tuple[torch.Tensor, bool]:
    """A frame's audio, and whether it had to be concealed."""
    if tokens is not None:
        with suppress(ValueError):  # Tokens that do not fit the decoder count as lost too.
            return decoder.push(tokens), False
    return decoder.conceal(), True


def main(source: str, output: str, loss: str = "0.1") -> None:
    audio, rate, layout = read_audio(source)
    blocks = np.split(audio, range(rate // 25, audio.shape[1], rate // 25), 1)
    codec = vcnac.load(device="cpu")
    encoder, decoder = codec.encoder(rate, layout, gather=1), codec.decoder(rate, layout, gather=1)
    buffer, heard, concealed = JitterBuffer(), [], 0

    with socket.socket(type=socket.SOCK_DGRAM) as outbox, socket.socket(type=socket.SOCK_DGRAM) as inbox:
        inbox.bind(("127.0.0.1", 0))
        inbox.setblocking(False)
        for tick, datagrams in enumerate(network(sender(encoder, blocks), float(loss))):
            for datagram in datagrams:
                outbox.sendto(datagram, inbox.getsockname())
            receive(inbox, buffer)
            if tick >= DELAY:
                sound, was_lost = play(decoder, buffer.take())
                heard.append(sound)
                concealed += was_lost

    write_audio(output, torch.cat([*heard, decoder.flush()], 1)[:, : audio.shape[1]].numpy(), rate, layout)
    print(f"concealed {concealed} of {len(heard)} frames")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) in (3, 4) else sys.exit(__doc__)
