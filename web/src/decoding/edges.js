// Brings a file's outermost samples back to the source's. See "Edges" in docs/format.md.

import { SAMPLE_RATE } from "../wav.js";

const SPAN = 0.02 * SAMPLE_RATE;
const MOST_SLOPE_RISE = 0.25;
const MOST_OVERSHOOT = 4;

const peak = (samples) => Math.max(...samples.map(Math.abs));

/** Changes `channels` in place. `stored` has two samples a channel, at the source's `rate`. */
export function restoreEdge(channels, stored, rate, isLast) {
  if (stored?.length !== 2 * channels.length || channels[0].length < SPAN) return;
  channels.forEach((channel, index) => {
    const span = isLast ? channel.subarray(-SPAN).reverse() : channel.subarray(0, SPAN);
    const [outer, inner] = stored.slice(2 * index);
    const addition = easing(span, outer - span[0], outer + ((inner - outer) * rate) / SAMPLE_RATE - span[1]);
    if (peak(addition) <= MOST_OVERSHOOT * peak(span)) addition.forEach((each, k) => (span[k] += each));
    if (isLast) span.reverse();
  });
}

/** A signal with the span's own spectrum that starts with `first`, and nearly or wholly `second`. */
function easing(span, first, second) {
  const windowed = Array.from(span, (sample, k) => sample * Math.sin((Math.PI * k) / (SPAN - 1)) ** 2);
  const r = Array.from({ length: SPAN / 4 + 1 }, (_, lag) => {
    const sum = windowed.slice(lag).reduce((total, sample, k) => total + sample * windowed[k], 0);
    return sum * Math.cos((2 * Math.PI * lag) / SPAN) ** 2;
  });
  r[0] *= 1 + 1e-6;
  const determinant = r[0] ** 2 - r[1] ** 2;
  const [a, b] = [r[0] * first - r[1] * second, r[0] * second - r[1] * first].map((x) => x / determinant);
  const level = r.map((own) => (first * own) / r[0]);
  const sloped = r.map((own, k) => a * own + b * r[Math.abs(k - 1)]);
  const [q, p] = [level, sloped].map((addition) =>
    peak(span.map((sample, k) => sample + (addition[k] ?? 0))),
  );
  const share = (MOST_SLOPE_RISE * q) / Math.max(MOST_SLOPE_RISE * q, p - q);
  return level.map((own, k) => own + share * (sloped[k] - own));
}
