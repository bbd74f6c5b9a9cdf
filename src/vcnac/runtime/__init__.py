"""The machinery under `Codec` and its streams, from the top down:

clips         packs whole clips into batches
rate_control  shares the tokens among frames and groups
demand        measures how many each could use
routes        takes a layout's channels to the model's groups, and back
chunks        cuts batches into calls of the model, and runs those on the cores or the GPU
handover      passes the model's state from one chunk to the next while both run
batches       makes the model's input for any frames, and puts its results in place
resampling    changes the rate and layout of any stretch of audio
cores         holds the threads
"""
