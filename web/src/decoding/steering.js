// Weighs a first-order field's three copies of W. See "Layouts and groups" in docs/format.md.

import { SAMPLE_RATE } from "../wav.js";

const MEMORY = 0.1 * SAMPLE_RATE;
const FAINTEST = 1e-15;

export class Steering {
  #recent = new Float64Array(3 * MEMORY);
  #sums = new Float64Array(9).fill(FAINTEST);
  #place = 0;

  /** Changes the three groups' left and right channels in place. */
  steer(beams) {
    const [C, m, w] = [this.#sums, new Float64Array(3), new Float64Array(3)];
    for (let index = 0; index < beams[0].length; index++) {
      const [recent, old] = [this.#recent, this.#place];
      for (let k = 0; k < 3; k++) m[k] = beams[2 * k][index] + beams[2 * k + 1][index];
      for (let j = 0; j < 3; j++) {
        for (let k = 0; k < 3; k++) C[3 * j + k] += m[j] * m[k] - recent[old + j] * recent[old + k];
      }
      recent.set(m, old);
      this.#place = (old + 3) % recent.length;

      let wanted = 0;
      for (let k = 0; k < 3; k++) {
        const power = Math.max(C[4 * k], FAINTEST);
        w[k] = Math.sqrt(Math.sqrt(power)) / Math.max(C[3 * k] + C[3 * k + 1] + C[3 * k + 2], power / 3);
        wanted += 3 * power;
      }
      const median = Math.max(Math.min(w[0], w[1]), Math.min(Math.max(w[0], w[1]), w[2]));
      for (let k = 0; k < 3; k++) w[k] = Math.min(Math.max(w[k] / median, 1 / 3), 3);
      let summed = 0;
      for (let j = 0; j < 3; j++) for (let k = 0; k < 3; k++) summed += w[j] * C[3 * j + k] * w[k];
      const scale = Math.sqrt(wanted / Math.max(summed, wanted / 9));
      for (let beam = 0; beam < 6; beam++)
        beams[beam][index] += ((scale * w[beam >> 1] - 1) * m[beam >> 1]) / 2;
    }
  }
}
