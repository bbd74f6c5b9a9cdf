"""Does one generative model serve mono, stereo and 5.1? See docs/tokens.md.

python examples/token_model.py train TRAIN_STORE HELD_OUT_STORE --steps 400 --save joint.safetensors
python examples/token_model.py generate joint.safetensors HELD_OUT_STORE --out continued/
"""

import argparse
import math
import random
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vcnac
from vcnac import Codec, Codes
from vcnac.devices import usable_device
from vcnac.layouts import layout_named
from vcnac.rates import token_bits
from vcnac.tokens import PAD, codebook_vectors, crop, delay, pad_batch, random_crop, undelay

LAYOUTS = ["mono", "stereo", "5.1"]
FRAMES, PROMPT_FRAMES = 125, 50
WIDTH, LAYERS, TOKEN_WIDTH = 256, 4, 32

Clips = dict[str, list[Codes]]
"""By layout."""


class TokenModel(nn.Module):
    """A causal transformer over the delay pattern, told the layout. It starts as the unigram model."""

    def __init__(self, codebooks: int) -> None:
        super().__init__()
        self.sizes = [2**bits for bits in token_bits(codebooks)]
        self.register_buffer("offsets", torch.tensor([0, *self.sizes[:-1]]).cumsum(0)[:, None])
        self.register_buffer("unigram", torch.zeros(len(LAYOUTS), sum(self.sizes)))
        self.entries = nn.Parameter(torch.randn(sum(self.sizes), TOKEN_WIDTH))  # both to read and to predict
        self.layouts = nn.Parameter(0.1 * torch.randn(len(LAYOUTS), WIDTH))
        self.positions = nn.Parameter(0.1 * torch.randn(FRAMES + codebooks - 1, WIDTH))
        # A gain for each codebook, so that the model can cheaply ignore those that are noise.
        self.gains = nn.Parameter(1 / torch.arange(1.0, codebooks + 1)[:, None, None])
        self.read = nn.Linear(codebooks * TOKEN_WIDTH, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(WIDTH, 4, 4 * WIDTH, batch_first=True, norm_first=True)
            for _ in range(LAYERS)
        )
        self.norm, self.predict = nn.LayerNorm(WIDTH), nn.Linear(WIDTH, codebooks * TOKEN_WIDTH, bias=False)
        nn.init.zeros_(self.predict.weight)

    @torch.no_grad()
    def start_from(self, clips: Clips, vectors: list[Tensor]) -> None:
        """Counts the tokens, and starts entries that sound alike near each other."""
        for layout, group in clips.items():
            tokens = torch.cat([codes.tokens for codes in group], 1) + self.offsets
            counts = (tokens.flatten().bincount(minlength=sum(self.sizes)) + 0.5).split(self.sizes)
            self.unigram[LAYOUTS.index(layout)] = torch.cat([(row / row.sum()).log() for row in counts])
        for entries, table in zip(self.entries.split(self.sizes), vectors, strict=False):
            projected = table @ torch.randn(table.shape[1], TOKEN_WIDTH)
            entries[:] = (projected - projected.mean(0)) / projected.std(0)
        # The first token's upper bits are the level, which its vector leaves out.
        level = torch.linspace(0, math.pi, self.sizes[0])[:, None]
        self.entries[: self.sizes[0], :8] = 2**0.5 * torch.cos(level * torch.arange(1, 9))

    def forward(self, delayed: Tensor, layouts: Tensor) -> Tensor:
        """For each column of [batch, codebooks, columns], what those before it say: a query per token."""
        known = (delayed != PAD)[..., None]
        embedded = F.embedding(delayed.clamp(min=0) + self.offsets, self.entries) * known * self.gains
        x = F.pad(self.read(embedded.transpose(1, 2).flatten(2)), (0, 0, 1, -1))
        x = x + self.positions[: x.shape[1]] + self.layouts[layouts, None]
        mask = nn.Transformer.generate_square_subsequent_mask(x.shape[1], x.device)
        for layer in self.layers:
            x = layer(x, mask, is_causal=True)
        return self.predict(self.norm(x)).unflatten(-1, (-1, TOKEN_WIDTH)).transpose(1, 2) / TOKEN_WIDTH**0.5

    def logits(self, queries: Tensor, layouts: Tensor) -> Iterable[Tensor]:
        """[batch, columns, entries] for each codebook."""
        priors = self.unigram[layouts, None].split(self.sizes, -1)
        for query, entries, prior in zip(
            queries.unbind(1), self.entries.split(self.sizes), priors, strict=True
        ):
            yield query @ entries.T + prior

    def bits(self, clips: Sequence[Codes]) -> Tensor:
        """What the clips cost, in bits for each codebook."""
        batch, device = pad_batch(clips), self.entries.device
        layouts = torch.tensor([LAYOUTS.index(layout) for layout in batch.layouts], device=device)
        tokens = batch.tokens.to(device)
        queries = undelay(self(delay(tokens), layouts).movedim(-1, 1)).movedim(1, -1)
        logits = self.logits(queries, layouts)
        nats = [
            F.cross_entropy(row.flatten(0, 1), target.flatten(), ignore_index=PAD, reduction="sum")
            for row, target in zip(logits, tokens.unbind(1), strict=True)
        ]
        return torch.stack(nats) / math.log(2)


def train(clips: Clips, steps: int, batch: int, vectors: list[Tensor], device: torch.device) -> TokenModel:
    """Each batch draws equally on the layouts in `clips`."""
    print(f"training on {', '.join(clips)} for {steps} steps", file=sys.stderr)
    torch.manual_seed(0)
    random.seed(0)
    model = TokenModel(len(next(iter(clips.values()))[0].tokens))
    model.start_from(clips, vectors)
    optimiser = torch.optim.AdamW(model.to(device).parameters(), weight_decay=0.1, fused=True)
    for step in range(steps):
        optimiser.param_groups[0]["lr"] = 2e-3 * min((step + 1) / 20, 1 - step / steps)
        crops = [each for group in clips.values() for each in draw(group, batch // len(clips))]
        optimiser.zero_grad()
        (model.bits(crops).sum() / frames_in(crops)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
    return model.eval()


def draw(clips: list[Codes], count: int) -> list[Codes]:
    chosen = random.choices(clips, [codes.tokens.shape[1] for codes in clips], k=count)
    return [random_crop(codes, FRAMES) for codes in chosen]


def frames_in(clips: list[Codes]) -> int:
    return sum(codes.tokens.shape[1] for codes in clips)


@torch.no_grad()
def bits_per_token(model: TokenModel, clips: list[Codes]) -> Tensor:
    """For each codebook, with every frame scored once."""
    crops = [
        crop(codes, start, FRAMES) for codes in clips for start in range(0, codes.tokens.shape[1], FRAMES)
    ]
    return sum(model.bits(crops[i : i + 16]) for i in range(0, len(crops), 16)).cpu() / frames_in(crops)


def compare(options: argparse.Namespace, codec: Codec) -> None:
    training = read(options.train, codec, options.codebooks)
    held_out = read(options.held_out, codec, len(training["mono"][0].tokens))
    vectors, device = codebook_vectors(codec), usable_device(options.device)
    torch.set_float32_matmul_precision("high")

    def trained(layouts: list[str], steps: int) -> TokenModel:
        return train({layout: training[layout] for layout in layouts}, steps, options.batch, vectors, device)

    unigram, joint = trained(LAYOUTS, 0), trained(LAYOUTS, options.steps)
    if options.save:
        safetensors.torch.save_file(joint.state_dict(), options.save, {"model": codec.model_id})
    summary, columns = [], {}
    for layout in LAYOUTS:
        # A third of the steps shows a specialist as much of its layout as the joint model sees.
        own, third = trained([layout], options.steps), trained([layout], options.steps // 3)
        models = {"unigram": unigram, "joint": joint, "own": own, "own, 1/3 of the steps": third}
        bits = {name: bits_per_token(model, held_out[layout]) for name, model in models.items()}
        seen = draw(training[layout], options.batch * 2)
        for name, model in models.items():
            saved = float((bits["unigram"] - bits[name]).sum())
            summary.append([layout, name, bits_per_token(model, seen).mean(), bits[name].mean(), saved])
        columns |= {f"{layout}, {name}": bits[name] for name in ("unigram", "joint", "own")}

    minutes = [[name, *(frames_in(clips[name]) / 1500 for clips in (training, held_out))] for name in LAYOUTS]
    print_table(["Layout", "Training minutes", "Held-out minutes"], minutes)
    print_table(["Layout", "Model", "Training bits", "Held-out bits", "Bits saved a frame"], summary)
    by_codebook = enumerate(zip(*columns.values(), strict=True), 1)
    print_table(["Codebook", *columns], [[str(number), *row] for number, row in by_codebook])


def print_table(headings: list[str], rows: list[list]) -> None:
    for row in [headings, ["---"] * len(headings), *rows]:
        print("|", " | ".join(cell if isinstance(cell, str) else f"{cell:.2f}" for cell in row), "|")
    print()


@torch.no_grad()
def continued(model: TokenModel, prompt: Codes) -> Codes:
    """The prompt, followed by sampled frames up to `FRAMES`."""
    device, known = model.entries.device, prompt.tokens.shape[1]
    layouts = torch.tensor([LAYOUTS.index(prompt.layout)], device=device)
    unknown = -1
    delayed = delay(F.pad(prompt.tokens, (0, FRAMES - known), value=unknown)).to(device)
    for column in range(known, delayed.shape[1]):
        queries = model(delayed[None, :, : column + 1], layouts)[:, :, -1:]
        sampled = torch.cat([row[0, 0].softmax(0).multinomial(1) for row in model.logits(queries, layouts)])
        delayed[:, column] = delayed[:, column].where(delayed[:, column] != unknown, sampled)
    return Codes(undelay(delayed).cpu(), prompt.layout)


def generate(options: argparse.Namespace, codec: Codec) -> None:
    from vcnac.audio import write_audio  # Only this needs PyAV.

    with safetensors.safe_open(options.saved, "pt") as saved:
        if (saved.metadata() or {}).get("model") != codec.model_id:
            raise ValueError(f"{options.saved} was not trained on the tokens of model {codec.model_id}")
    weights = safetensors.torch.load_file(options.saved)
    model = TokenModel(len(weights["offsets"])).to(usable_device(options.device)).eval()
    model.load_state_dict(weights)
    torch.manual_seed(0)
    options.out.mkdir(parents=True, exist_ok=True)
    for source, clips in read(options.held_out, codec, len(model.sizes)).items():
        codes = continued(model, crop(clips[0], 0, PROMPT_FRAMES))
        codes = Codes(codes.tokens[: options.codebooks], source)
        for layout in LAYOUTS:
            path, audio = options.out / f"{source}-as-{layout}.wav", codec.decode(codes, layout=layout)
            write_audio(path, audio.numpy(), codes.sample_rate, layout_named(layout))
            print(path)


def read(path: Path, codec: Codec, codebooks: int | None) -> Clips:
    store = vcnac.TokenStore(path)
    if store.model_id != codec.model_id:
        raise ValueError(f"{path} was made with another model; name it with --model")
    if codebooks is not None and not 1 <= codebooks <= store.codebooks:
        raise ValueError(f"{path} has {store.codebooks} codebooks, so {codebooks} cannot be used")
    clips: Clips = {layout: [] for layout in LAYOUTS}
    for codes in store:
        layout = layout_named(codes.layout).coded.name
        clips[layout].append(Codes(codes.tokens[:codebooks], layout))
    if absent := [layout for layout in LAYOUTS if not clips[layout]]:
        raise ValueError(f"{path} has no {' or '.join(absent)} clips")
    return clips


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    training = commands.add_parser("train", help="train the models and print their scores")
    training.set_defaults(run=compare)
    training.add_argument("train", type=Path)
    training.add_argument("--steps", type=int, default=400, help="for each model")
    training.add_argument("--batch", type=int, default=24, choices=range(3, 1000, 3), metavar="3|6|9|...")
    training.add_argument("--save", type=Path, help="where to keep the joint model")
    generating = commands.add_parser("generate", help="continue a prompt of each layout")
    generating.set_defaults(run=generate)
    generating.add_argument("saved", type=Path)
    generating.add_argument("--out", type=Path, required=True)
    for command in (training, generating):
        command.add_argument("held_out", type=Path)
        command.add_argument("--codebooks", type=int, help="use only the first of them")
        command.add_argument("--model", type=Path, help="the codec that made the stores")
        command.add_argument("--device")
    options = parser.parse_args(arguments)
    try:
        options.run(options, vcnac.load(options.model, device="cpu"))
    except (ValueError, OSError, safetensors.SafetensorError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
