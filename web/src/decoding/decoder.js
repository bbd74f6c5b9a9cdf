// A file's frames through the streaming graphs, to its layout's channels at 48 kHz. See docs/onnx.md.

import { Tensor } from "onnxruntime-web/wasm";

import { FRAME_RATE, PAD } from "../format/records.js";
import { SAMPLE_RATE } from "../wav.js";
import { restoreEdge } from "./edges.js";
import { mixed } from "./mixing.js";
import { Steering } from "./steering.js";

const FRAME_SAMPLES = SAMPLE_RATE / FRAME_RATE;
const FIRST_FRAMES = 8;
const MOST_FRAMES = 25;
// Before a seek. The shipped models' context is longer, but the rest of it changes a sample by about 1e-5.
const RUN_UP_FRAMES = 38;

/** The audio's length in samples. */
export function lengthOf({ end: { samples }, header }) {
  return samples ? Math.max(1, Number((samples * BigInt(SAMPLE_RATE)) / BigInt(header.rate))) : 0;
}

/** The audio from sample `start` on, as chunks of one array a channel. They start short, to be heard soon. */
export async function* decoded(reader, model, start) {
  const { layout, codebooks, rate } = reader.header;
  const stop = lengthOf(reader);
  let frame = Math.max(0, Math.floor(start / FRAME_SAMPLES) - RUN_UP_FRAMES);
  const streams = layout.groups.map((group) => new Stream(model.graphs[group.coded], frame));
  const steering = layout.order === 1 ? new Steering() : undefined;
  const gains = layout.channels.map((_, channel) => layout.groups.flatMap((group) => group.gains[channel]));
  // The audio runs late, so silent frames bring out the last of it.
  const [frames, silence] = [reader.framesFrom(frame), streams.map(() => Array(codebooks).fill(0))];
  const [firstHeard, last] = [start, stop].map((sample) =>
    Math.ceil((sample + model.latency) / FRAME_SAMPLES),
  );

  while (frame < last && start < stop) {
    let size = Math.min(MOST_FRAMES, FIRST_FRAMES + Math.abs(firstHeard - frame));
    if (frame + size >= last - 1) size = last - frame; // The last chunk must hold all of the edge.
    const chunk = [];
    while (chunk.length < size) chunk.push((await frames.next()).value ?? silence);
    const channels = [];
    for (const [group, stream] of streams.entries()) {
      channels.push(...(await stream.push(chunk.map((groups) => groups[group]))));
    }
    const at = frame * FRAME_SAMPLES - model.latency;
    const beams = channels.map((channel) => channel.subarray(Math.max(0, -at), stop - at));
    steering?.steer(beams);
    const audio = mixed(beams, gains);
    frame += size;
    if (at <= 0) restoreEdge(audio, reader.extras.firstSamples, rate, false);
    if (frame === last) restoreEdge(audio, reader.end.lastSamples, rate, true);
    const wanted = audio.map((channel) => channel.subarray(Math.max(0, start - Math.max(0, at))));
    if (wanted[0].length) yield wanted;
  }
}

class Stream {
  #graph;
  #state = {};

  constructor(graph, firstFrame) {
    this.#graph = graph;
    for (const { name, type, shape } of graph.session.inputMetadata) {
      if (!name.startsWith("state.")) continue;
      const size = shape.reduce((product, each) => product * each, 1);
      this.#state[name] = new Tensor(
        type,
        Array(size).fill(name === "state.position" ? firstFrame : 0),
        shape,
      );
    }
  }

  /** Each frame's tokens to each channel's samples. */
  async push(frames) {
    const { session, codebooks } = this.#graph;
    const tokens = new BigInt64Array(codebooks * frames.length).fill(BigInt(PAD));
    frames.forEach((own, frame) =>
      own.forEach((token, row) => (tokens[row * frames.length + frame] = BigInt(token))),
    );
    const given = { ...this.#state, tokens: new Tensor("int64", tokens, [codebooks, frames.length]) };
    const { audio, ...after } = await session.run(given);
    for (const name in this.#state) this.#state[name] = after[name.replace("state.", "next.")];
    const [channels, samples] = audio.dims;
    return Array.from({ length: channels }, (_, row) =>
      audio.data.subarray(row * samples, (row + 1) * samples),
    );
  }
}
