"""VCNAC itself, by way of a real .vcn file."""

import hashlib
import tempfile
from pathlib import Path

import numpy as np

import vcnac
from vcnac import container
from vcnac.dsp import rates
from vcnac.evaluate.clips import Clip
from vcnac.evaluate.systems.system import Coded, Source, System
from vcnac.files import decode_file, encode_file


class Vcnac(System):
    def __init__(self, bitrate: float | None, model: str | None, device: str | None) -> None:
        self._codebooks = rates.chosen_codebooks(bitrate, None)
        self._codec = vcnac.load(model, device=device)
        self.codebook_sizes = tuple(rates.codebook_sizes(self._codebooks))
        # The same weights score differently once someone edits the codec.
        package = Path(vcnac.__file__).parent
        folders = ("audio", "container", "dsp", "files", "model", "runtime")
        nested = (path for folder in folders for path in (package / folder).rglob("*.py"))
        modules = sorted([*package.glob("*.py"), *nested])
        self._code_digest = hashlib.sha256(b"".join(map(Path.read_bytes, modules))).hexdigest()

    def identity(self, source: Source) -> str:
        return f"vcnac {self._codec.model_id} {self._codebooks} {self._code_digest}"

    def code(self, source: Source) -> Coded:
        with tempfile.TemporaryDirectory() as folder:
            coded, decoded = Path(folder, "clip.vcn"), Path(folder, "clip.wav")
            encode_file(self._codec, source.wav, coded, self._codebooks, keep_tags=False)
            decode_file(self._codec, coded, decoded)
            with coded.open("rb") as file:
                tokens = np.concatenate(list(container.Reader(file).tokens()), axis=1)
            return Coded(Clip.read(decoded), 8 * coded.stat().st_size, list(tokens))
