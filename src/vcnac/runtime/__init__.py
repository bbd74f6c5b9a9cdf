"""The machinery under `Codec` and its streams, from the top down:

clips         packs whole clips into batches
padded        codes batches of tensors on the model's device
rate_control  shares the tokens among frames and groups
demand        measures how many each could use
routes        takes a layout's channels to the model's groups, and back
steering      keeps a first-order sound field's directions
joining       lets independent streams share a batch
chunks        cuts batches into calls of the model, and runs those on the cores or the GPU
batches       makes the model's input for any frames, and puts its results in place
resampling    changes the rate and layout of any stretch of audio, on the host or a device
threads       shares the cores
prefetch      works ahead
devices       picks the CPU or a GPU
processes     joins the processes that `torchrun` starts
"""
