"""Compares codecs on a folder of audio, by metrics and by ear. See docs/evaluation.md."""
