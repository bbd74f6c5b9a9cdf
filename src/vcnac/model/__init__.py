"""What every model shares. The models themselves are `spectral` and `waveform`; start reading there.

A branch is one channel's path through the networks, and a stream is audio that arrives in pieces. The paper
calls a branch a stream, and the names that are stored with the weights follow it: the settings `streams` and
`stream_blocks`, and the networks `stream_encoder` and `stream_decoder`.
"""
