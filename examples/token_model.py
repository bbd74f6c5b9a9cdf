"""Does one generative model serve mono, stereo and 5.1? See docs/tokens.md.

python examples/token_model.py mix AUDIO TRAIN_STORE --codebooks 8
python examples/token_model.py train TRAIN_STORE HELD_OUT_STORE --steps 400 --save joint.safetensors
python examples/token_model.py generate joint.safetensors HELD_OUT_STORE --out continued/
python examples/token_model.py score joint.safetensors SPEECH_STORE
"""

import argparse
import math
import random
import sys
from collections.abc import Iterable, Iterator, Sequence
from copy import deepcopy
from itertools import batched
from pathlib import Path
from tempfile import TemporaryDirectory

import safetensors.torch
import torch
import torch.nn.functional as F
from torch import Tensor, nn

import vcnac
from vcnac import Codec, Codes
from vcnac.dsp.rates import FRAME_RATE, FRAME_SAMPLES, SAMPLE_RATE, codebook_sizes
from vcnac.layouts import layout_named
from vcnac.tokens import PAD, codebook_vectors, crop, delay, pad_batch, random_crop, undelay, write_store

LAYOUTS = ["mono", "stereo", "5.1"]
FRAMES, PROMPT_FRAMES = 125, 50
WIDTH, LAYERS, TOKEN_WIDTH = 256, 4, 32
CHECK_STEPS = 10
MIX_SECONDS, MIXES_AT_ONCE = 10, 25

type Clips = dict[str, list[Codes]]
"""By layout."""


class TokenModel(nn.Module):
    """A causal transformer over the delay pattern, told the layout. It starts as the unigram model."""

    def __init__(self, codebooks: int) -> None:
        super().__init__()
        self.sizes = codebook_sizes(codebooks)
        self.register_buffer("offsets", torch.tensor([0, *self.sizes[:-1]]).cumsum(0)[:, None])
        self.register_buffer("unigram", torch.zeros(len(LAYOUTS), sum(self.sizes)))
        self.register_buffer("steps", torch.tensor(0))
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
    def start_from(self, training: Clips, validation: Clips, vectors: list[Tensor]) -> None:
        """Counts the tokens, and starts entries that sound alike near each other."""
        for layout in LAYOUTS:
            rows = zip(joined(training[layout]), joined(validation[layout]), self.sizes, strict=True)
            self.unigram[LAYOUTS.index(layout)] = torch.cat([unigram(*row) for row in rows])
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


def unigram(tokens: Tensor, validation: Tensor, entries: int) -> Tensor:
    """Log probabilities, smoothed as much as suits the validation tokens. Raw counts are too easy to beat."""
    counts = tokens.bincount(minlength=entries) + 2.0 ** torch.arange(-1, 12)[:, None]
    candidates = (counts / counts.sum(1, keepdim=True)).log()
    return candidates[(candidates @ validation.bincount(minlength=entries).float()).argmax()]


def train(start: TokenModel, training: Clips, checks: Clips, steps: int, batch: int) -> dict[str, TokenModel]:
    """For each layout, the model at the step where it did best on `checks`: small corpora overfit early."""
    print(f"training on {', '.join(training)} for {steps} steps", file=sys.stderr)
    model = deepcopy(start)
    best = {layout: (bits_per_token(start, checks[layout]).sum(), start) for layout in training}
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.1, fused=True)
    for step in range(1, steps + 1):
        optimiser.param_groups[0]["lr"] = 2e-3 * min(step / 20, 1 - (step - 1) / steps)
        crops = [each for clips in training.values() for each in draw(clips, batch // len(training))]
        (model.train().bits(crops).sum() / frames_in(crops)).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        model.steps += 1
        if step % CHECK_STEPS == 0 or step == steps:
            for layout in training:
                if (bits := bits_per_token(model, checks[layout]).sum()) < best[layout][0]:
                    best[layout] = bits, deepcopy(model)
    return {layout: kept for layout, (_, kept) in best.items()}


def draw(clips: list[Codes], count: int) -> list[Codes]:
    chosen = random.choices(clips, [codes.tokens.shape[1] for codes in clips], k=count)
    return [random_crop(codes, FRAMES) for codes in chosen]


def joined(clips: list[Codes]) -> Tensor:
    return torch.cat([codes.tokens for codes in clips], 1)


def frames_in(clips: list[Codes]) -> int:
    return sum(codes.tokens.shape[1] for codes in clips)


def minutes_in(clips: list[Codes]) -> float:
    return frames_in(clips) / FRAME_RATE / 60


@torch.no_grad()
def bits_per_token(model: TokenModel, clips: list[Codes]) -> Tensor:
    """For each codebook, with every frame scored once."""
    model.eval()
    crops = [
        crop(codes, start, FRAMES) for codes in clips for start in range(0, codes.tokens.shape[1], FRAMES)
    ]
    return sum(map(model.bits, batched(crops, 16))).cpu() / frames_in(crops)


def compare(options: argparse.Namespace, codec: Codec) -> None:
    everything = read(options.train, codec, options.codebooks, LAYOUTS, fewest=2)
    codebooks = len(everything["mono"][0].tokens)
    held_out = read(options.held_out, codec, codebooks, LAYOUTS)
    validation = {layout: clips[::10] for layout, clips in everything.items()}
    training = {layout: [c for i, c in enumerate(clips) if i % 10] for layout, clips in everything.items()}
    checks = {layout: draw(clips, options.batch) for layout, clips in validation.items()}
    start = TokenModel(codebooks)
    start.start_from(training, validation, codebook_vectors(codec))
    start.to(codec.model.device)
    torch.set_float32_matmul_precision("high")

    joint = train(start, training, checks, options.steps, options.batch)
    if options.save:
        safetensors.torch.save_file(joint["5.1"].state_dict(), options.save, {"model": codec.model_id})
    summary, columns = [], {}
    for layout in LAYOUTS:
        models = {"unigram": start, "joint": joint[layout]}
        # A third of the steps shows a specialist as much of its layout as the joint model sees.
        for name, steps in {"own": options.steps, "own, 1/3 of the steps": options.steps // 3}.items():
            models[name] = train(start, {layout: training[layout]}, checks, steps, options.batch)[layout]
        bits = {name: bits_per_token(model, held_out[layout]) for name, model in models.items()}
        for name, model in models.items():
            saved = (bits["unigram"] - bits[name]).sum()
            summary.append([layout, name, str(int(model.steps)), bits[name].mean(), saved])
        columns |= {f"{layout}, {name}": bits[name] for name in ("unigram", "joint", "own")}

    minutes = [[name, minutes_in(training[name]), minutes_in(held_out[name])] for name in LAYOUTS]
    print_table(["Layout", "Training minutes", "Held-out minutes"], minutes)
    print_table(["Layout", "Model", "Best step", "Bits a token", "Bits saved a frame"], summary)
    by_codebook = enumerate(zip(*columns.values(), strict=True), 1)
    print_table(["Codebook", *columns], [[str(number), *row] for number, row in by_codebook])


def print_table(headings: list[str], rows: list[list]) -> None:
    for row in [headings, ["---"] * len(headings), *rows]:
        print("|", " | ".join(cell if isinstance(cell, str) else f"{cell:.2f}" for cell in row), "|")
    print()


@torch.no_grad()
def continued(model: TokenModel, prompt: Codes, temperature: float) -> Codes:
    """The prompt, followed by sampled frames up to `FRAMES`."""
    device, known = model.entries.device, prompt.tokens.shape[1]
    layouts = torch.tensor([LAYOUTS.index(prompt.layout)], device=device)
    unknown = -1
    delayed = delay(F.pad(prompt.tokens, (0, FRAMES - known), value=unknown)).to(device)
    for column in range(known, delayed.shape[1]):
        queries = model(delayed[None, :, : column + 1], layouts)[:, :, -1:]
        logits = model.logits(queries, layouts)
        sampled = torch.cat([(row[0, 0] / temperature).softmax(0).multinomial(1) for row in logits])
        delayed[:, column] = delayed[:, column].where(delayed[:, column] != unknown, sampled)
    return Codes(undelay(delayed).cpu(), prompt.layout)


def saved_model(options: argparse.Namespace, codec: Codec) -> TokenModel:
    if not options.temperature > 0:
        raise ValueError("the temperature must be above 0")
    with safetensors.safe_open(options.saved, "pt") as saved:
        if (saved.metadata() or {}).get("model") != codec.model_id:
            raise ValueError(f"{options.saved} was not trained on the tokens of model {codec.model_id}")
    weights = safetensors.torch.load_file(options.saved)
    model = TokenModel(len(weights["offsets"])).to(codec.model.device).eval()
    model.load_state_dict(weights)
    return model


def generate(options: argparse.Namespace, codec: Codec) -> None:
    from vcnac.audio import write_audio  # Training needs no PyAV.

    model = saved_model(options, codec)
    options.out.mkdir(parents=True, exist_ok=True)
    for source, clips in read(options.held_out, codec, len(model.sizes), LAYOUTS).items():
        codes = continued(model, crop(clips[0], 0, PROMPT_FRAMES), options.temperature)
        codes = Codes(codes.tokens[: options.codebooks], source)
        for layout in LAYOUTS:
            path, audio = options.out / f"{source}-as-{layout}.wav", codec.decode(codes, layout=layout)
            write_audio(path, audio.numpy(), codes.sample_rate, layout_named(layout))
            print(path)


def score(options: argparse.Namespace, codec: Codec) -> None:
    """Distill-MOS of what follows each prompt of speech. The true tokens and the unigram's are the bounds."""
    from vcnac.evaluate.perceptual import distill_mos

    model = saved_model(options, codec)
    counted = deepcopy(model)
    nn.init.zeros_(counted.predict.weight)
    clips = read(options.held_out, codec, len(model.sizes), ["mono"])["mono"]
    true = [crop(codes, 0, FRAMES) for codes in clips if codes.tokens.shape[1] >= FRAMES]
    if len(true) < 2:
        raise ValueError(
            f"{options.held_out} needs 2 or more mono clips of {FRAMES / FRAME_RATE:g} s or longer"
        )
    continuations = {"true": true}
    for name, each in {"joint": model, "unigram": counted}.items():
        continuations[name] = [
            continued(each, crop(codes, 0, PROMPT_FRAMES), options.temperature) for codes in true
        ]

    rows = []
    for count in sorted({min(count, len(model.sizes)) for count in options.codebooks}):
        rows.append([str(count)])
        for coded in continuations.values():
            decoded = codec.decode_batch(pad_batch(coded).tokens[:, :count], "mono")
            heard = decoded[..., PROMPT_FRAMES * FRAME_SAMPLES :].cpu().numpy()
            scores = torch.tensor([distill_mos(audio, audio) for audio in heard])  # It uses no reference.
            rows[-1].append(f"{scores.mean():.2f} ± {scores.std() / len(scores) ** 0.5:.2f}")
    print(f"Distill-MOS of {len(true)} continuations, with its standard error\n")
    print_table(["Codebooks", *continuations], rows)


def mix(options: argparse.Namespace, codec: Codec) -> None:
    """A store of clips in each layout, as the codec's own training draws them."""
    from vcnac.train.corpus import Corpus
    from vcnac.train.mixer import Mixer
    from vcnac.train.sources import find_sources

    def coded(mixer: Mixer) -> Iterator[tuple[str, Codes]]:
        for layout in LAYOUTS:
            print(f"mixing {options.clips} clips of {layout}", file=sys.stderr)
            for first in range(0, options.clips, MIXES_AT_ONCE):
                numbers = range(options.clips)[first : first + MIXES_AT_ONCE]
                audio = [mixer.clip(layout_named(layout)) for _ in numbers]
                clips = codec.encode(audio, SAMPLE_RATE, codebooks=options.codebooks)
                yield from zip((f"{layout}/{number:06}" for number in numbers), clips, strict=True)

    with TemporaryDirectory(prefix=".vcnac-", dir=options.store.parent) as cache:
        corpus = Corpus(find_sources(options.data), options.cache or Path(cache))
        write_store(options.store, coded(Mixer(corpus, MIX_SECONDS * SAMPLE_RATE, seed=0)))


def read(path: Path, codec: Codec, codebooks: int | None, layouts: list[str], fewest: int = 1) -> Clips:
    store = vcnac.TokenStore(path)
    if store.model_id != codec.model_id:
        raise ValueError(f"{path} was made with another model; name it with --model")
    if store.options.get("vbr"):
        raise ValueError(f"{path} has a variable rate (--vbr), and this model predicts no counts")
    if codebooks is not None and not 1 <= codebooks <= store.codebooks:
        raise ValueError(f"{path} has {store.codebooks} codebooks, so {codebooks} cannot be used")
    clips: Clips = {layout: [] for layout in layouts}
    for codes in store:
        layout = layout_named(codes.layout).coded.name
        if codes.tokens.ndim == 2 and layout in clips:  # Layouts of several groups are left out.
            clips[layout].append(Codes(codes.tokens[:codebooks], layout))
    if scarce := [layout for layout in layouts if len(clips[layout]) < fewest]:
        raise ValueError(f"{path} needs {fewest} or more clips of each layout, and lacks {', '.join(scarce)}")
    return clips


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(required=True)
    mixing = commands.add_parser("mix", help="make a store of all three layouts from any audio")
    mixing.set_defaults(run=mix)
    mixing.add_argument("data", type=Path, help="as for vcnac train --data")
    mixing.add_argument("store", type=Path)
    mixing.add_argument("--clips", type=int, default=750, help=f"of {MIX_SECONDS} s, for each layout")
    mixing.add_argument("--codebooks", type=int)
    mixing.add_argument("--cache", type=Path, help="as for vcnac train --cache")
    training = commands.add_parser("train", help="train the models and print their scores")
    training.set_defaults(run=compare)
    training.add_argument("train", type=Path)
    training.add_argument("--steps", type=int, default=400, help="for each model")
    training.add_argument("--batch", type=int, default=24, choices=range(3, 1000, 3), metavar="3|6|9|...")
    training.add_argument("--save", type=Path, help="keep the joint model, at its best step for 5.1")
    generating = commands.add_parser("generate", help="continue a prompt of each layout")
    generating.set_defaults(run=generate)
    generating.add_argument("--out", type=Path, required=True)
    scoring = commands.add_parser("score", help="continue mono speech, and print its Distill-MOS")
    scoring.set_defaults(run=score)
    scoring.add_argument(
        "--codebooks",
        type=int,
        nargs="+",
        default=[5, 7, 8],
        choices=range(1, 1025),
        metavar="N",
        help="decode the first N",
    )
    for command in (generating, scoring):
        command.add_argument("saved", type=Path)
        command.add_argument("--temperature", type=float, default=1)
    for command in (training, generating):
        command.add_argument("--codebooks", type=int, help="use only the first of them")
    for command in (training, generating, scoring):
        command.add_argument("held_out", type=Path)
    for command in commands.choices.values():
        command.add_argument("--model", help="the codec of the stores: a name, such as v1, or a path")
        command.add_argument("--device")
    options = parser.parse_args(arguments)
    torch.manual_seed(0)
    random.seed(0)
    try:
        options.run(options, vcnac.load(options.model, options.device))
    except (ValueError, OSError, safetensors.SafetensorError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
