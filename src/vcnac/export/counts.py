"""Decoding with the number of tokens as a tensor, so that one graph serves every rate up to its own."""

from functools import partial

import torch
from torch import Tensor

from vcnac.model.base import Model
from vcnac.model.layers import exp
from vcnac.model.spectral.detail import DetailCodebooks
from vcnac.model.spectral.open_loop import Detail, OpenLoopModel
from vcnac.model.spectral.refiners import Posterior
from vcnac.model.state import StreamingState
from vcnac.model.waveform import WaveformModel


def decode_counted(
    model: Model, tokens: Tensor, channels: int, state: StreamingState, counts: Tensor
) -> Tensor:
    """`Model.decode` for any model. Without `varies_counts`, all of a stream's `counts` must be equal."""
    if isinstance(model, OpenLoopModel):
        return _open_loop(model, tokens, channels, state, counts)
    if isinstance(model, WaveformModel):
        return model.decode(tokens, channels, state, latent=model.skeleton.quantiser.decode(tokens, counts))
    return model.decode(tokens, channels, state, counts)


def _open_loop(
    model: OpenLoopModel, tokens: Tensor, channels: int, state: StreamingState, counts: Tensor
) -> Tensor:
    """The model stops where the tokens end. A graph runs every round, and masks those that have none."""
    config, rounds, width = model.config, model.rounds, tokens.shape[-1]
    sent = (torch.arange(width) < counts[..., None]).float()

    def code(
        start: int, codebooks: DetailCodebooks, _: object, log_variance: Tensor, rate: Tensor, stages: int
    ) -> Tensor:
        stop = min(start + stages, width)
        numbers = range(start - config.guide_tokens, stop - config.guide_tokens)
        step = codebooks.decode(
            tokens[..., start:stop], codebooks.steps(rate), numbers, sent[..., start:stop]
        )
        return step * exp(log_variance, 0.5)

    guide = model.decode_guide(tokens, channels, state, counts)
    prior, focus, start = guide.prior, guide.focus, config.guide_tokens
    if start < width:
        prior = model.envelope(prior, partial(code, start, stages=config.envelope_tokens))
    start += config.envelope_tokens
    whole = Posterior.before_detail(prior, config.coded_bins)
    posterior, hidden = whole.within(focus), prior.hidden
    for index, (stages, planned) in enumerate(config.rounds):
        if start >= width:
            break
        received = sent[:, None, :, start : start + stages].sum(-1, keepdim=True)
        if index:
            refiner = rounds.refiners[min(index, len(rounds.refiners)) - 1]
            refined, seen = refiner(posterior, hidden, guide.level, state.of("rounds").of(index))
            posterior, hidden = (
                refined.where(received[..., None] > 0, posterior),
                seen.where(received > 0, hidden),
            )
        is_focused = index < config.focused_rounds
        coder, before = (
            (rounds.narrow, posterior) if is_focused else (rounds.wide, whole.updated(focus, posterior))
        )
        _, rate = coder.plan(before, planned)
        step = code(start, coder.codebooks, None, before.log_variance, rate, stages)
        after = before.after(step, rate * received[..., None])
        whole, posterior = (whole, after) if is_focused else (after, after.within(focus))
        start += stages
    return model.synthesise(guide, prior, Detail(whole, posterior, hidden, []), state)[0]
