// WAV files of 32-bit floats, which hold the codec's overshoot unclipped.

import { SPEAKER_BITS } from "./format/layouts.js";

export const SAMPLE_RATE = 48000;

const HEADER_BYTES = 68;
const FLOAT = [0x00000003, 0x00100000, 0xaa000080, 0x719b3800];
const B_FORMAT_FLOAT = [0x00000003, 0x11d30721, 0xc1c84486, 0x000000ca];
const MASK_BITS = 18;

/** For a layout's { kind, channels }. */
export function wavHeader({ kind, channels }, samples, rate = SAMPLE_RATE) {
  const size = 4 * channels.length * samples;
  if (HEADER_BYTES + size >= 2 ** 32) {
    throw new Error('This is too long for a WAV file of 4 GB. "vcnac decode" has no such limit.');
  }
  const bits = channels.map((name) => SPEAKER_BITS.get(name));
  const mask = bits.every((bit) => bit < MASK_BITS) ? bits.reduce((sum, bit) => sum + 2 ** bit, 0) : 0;
  const halves = (low, high) => low + 65536 * high;
  const text = (letters) => new DataView(new TextEncoder().encode(letters).buffer).getUint32(0, true);
  // prettier-ignore
  return Uint32Array.of(
    text("RIFF"), HEADER_BYTES - 8 + size, text("WAVE"),
    text("fmt "), 40, halves(0xfffe, channels.length), rate, 4 * channels.length * rate,
    halves(4 * channels.length, 32), halves(22, 32), mask, ...(kind === "b-format" ? B_FORMAT_FLOAT : FLOAT),
    text("data"), size,
  );
}

export function interleaved(channels) {
  const samples = new Float32Array(channels.length * channels[0].length);
  channels.forEach((channel, place) => {
    for (let index = 0; index < channel.length; index++)
      samples[index * channels.length + place] = channel[index];
  });
  return samples;
}
