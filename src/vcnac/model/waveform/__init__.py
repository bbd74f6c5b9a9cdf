"""The model of the `paper` presets."""

from vcnac.model.waveform.model import WaveformModel

__all__ = ["WaveformModel"]
