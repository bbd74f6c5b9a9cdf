// The gains that play a layout on the listener's speakers. See "Mixing" in docs/layouts.md.

import { CODED, fieldGain } from "../format/layouts.js";

const SAME_SURROUND = { SL: "BL", SR: "BR" };
// Where a speaker's sound goes when the listener lacks it, at -3 dB a step.
const STAND_INS = {
  FC: ["FL", "FR"],
  LFE: [],
  BC: ["BL", "BR"],
  FLC: ["FL", "FC"],
  FRC: ["FR", "FC"],
  LFE2: ["LFE"],
  TC: ["FC"],
};

function standIns(speaker) {
  if (speaker in STAND_INS) return STAND_INS[speaker];
  if (/^(T..|BF.)$/.test(speaker)) return [speaker.slice(1)];
  return [(speaker.startsWith("SD") ? "S" : "F") + speaker.at(-1)];
}

function gain(speaker, output, outputs) {
  const place = SAME_SURROUND[speaker] ?? speaker;
  if (outputs.includes(place)) return Number(place === output);
  return standIns(speaker).reduce((sum, standIn) => sum + Math.SQRT1_2 * gain(standIn, output, outputs), 0);
}

/** gains[output][channel], for mono, stereo or 5.1, whichever suits the layout and so many `speakers`. */
export function listeningGains({ name, kind, channels }, speakers) {
  let gains;
  if (kind === "discrete" || name === "mono") {
    gains = [channels.map(() => 1)];
  } else if (kind === "speakers") {
    const outputs = CODED[speakers >= 6 && channels.length > 2 ? "5.1" : "stereo"];
    gains = outputs.map((output) => channels.map((speaker) => gain(speaker, output, outputs)));
  } else {
    gains = [0.5, -0.5].map((Y) =>
      channels.map((letter) => (({ W: 0.5, Y })[letter] ?? 0) / fieldGain(kind, letter)),
    );
  }
  // The true peak is not known until the end, so this leaves room for the worst.
  const worst = Math.max(1, ...gains.map((row) => row.reduce((sum, each) => sum + Math.abs(each), 0)));
  return gains.map((row) => row.map((each) => each / worst));
}

/** One array of samples for each row of `gains`. */
export function mixed(channels, gains) {
  return gains.map((row) => {
    const sum = new Float32Array(channels[0].length);
    row.forEach((gain, place) => {
      const channel = channels[place];
      if (gain) for (let index = 0; index < sum.length; index++) sum[index] += gain * channel[index];
    });
    return sum;
  });
}
