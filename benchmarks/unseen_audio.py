"""Cuts the two test sets that guide no choice of design or weights. docs/results.md names their sources.

python benchmarks/unseen_audio.py GAMES VOICES AUDIO

GAMES has a folder for each unpacked Debian package, and VOICES is a checkout of GCompris's voices.
"""

import sys
from pathlib import Path

from vcnac.audio import read_audio, write_audio
from vcnac.layouts import MONO, STEREO, Layout

SECONDS, MUSIC_START = 7, 20
TRACKS_PER_GAME, LEAST_TRACK_BYTES = 2, 700 * 1024


def cut(source: Path, start: int, target: Path, wanted: Layout) -> None:
    """Skips a source of another layout, since a set is scored as one."""
    audio, rate, layout = read_audio(source)
    if layout != wanted:
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    write_audio(target, audio[:, start * rate : (start + SECONDS) * rate], rate, layout)


def main(games: Path, voices: Path, audio: Path) -> None:
    for game in sorted(games.iterdir()):
        sounds = sorted(path for path in game.rglob("*") if path.suffix in (".ogg", ".mp3"))
        tracks = [path for path in sounds if path.stat().st_size > LEAST_TRACK_BYTES]
        for number, track in enumerate(tracks[:TRACKS_PER_GAME]):
            cut(track, MUSIC_START, audio / "unseen-music" / f"{game.name}-{number}.wav", STEREO)
    for sentence in voices.glob("*/intro/clockgame.ogg"):
        cut(sentence, 0, audio / "unseen-speech" / f"{sentence.parts[-3]}.wav", MONO)


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
