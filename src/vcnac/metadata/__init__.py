"""What travels with the audio, from a source through a .vcn file to an output. See docs/metadata.md.

contents  what it is, and how its positions move
reading   from a source, through FFmpeg
writing   to each format, with a warning for what has no place there
tags      which of FFmpeg's tags are the recording's, and in what encoding
comments  as text, for Vorbis comments and ID3
id3       as an ID3 tag, for MP3 and WAV
pictures  between FFmpeg's streams and image files
riff      WAV's markers and loops
"""
