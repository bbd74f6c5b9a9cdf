// "Layouts and groups" in docs/format.md. A layout is { name, kind, channels, groups }, where `channels` are
// names. A field also has its `order`.
// A group is { coded, gains }, and gains[c][k] takes its channel k to the layout's channel c.

const words = (text) => text.split(" ");

export const CODED = { mono: words("FC"), stereo: words("FL FR"), 5.1: words("FL FR FC LFE BL BR") };
export const SPEAKER_BITS = new Map([
  ...words("FL FR FC LFE BL BR FLC FRC BC SL SR TC TFL TFC TFR TBL TBC TBR").map((name, bit) => [name, bit]),
  ...words("DL DR WL WR SDL SDR LFE2 TSL TSR BFC BFL BFR").map((name, bit) => [name, 29 + bit]),
]);
const PARTNERS = new Map([
  ["FLC", "FRC"],
  ...words("S TF TB D W SD TS BF").map((place) => [`${place}L`, `${place}R`]),
]);
const VERSION_1 = {
  mono: "FC",
  stereo: "FL FR",
  5.1: "FL FR FC LFE BL BR",
  "5.1(side)": "FL FR FC LFE SL SR",
  2.1: "FL FR LFE",
  "3.0": "FL FR FC",
  3.1: "FL FR FC LFE",
  quad: "FL FR BL BR",
  "quad(side)": "FL FR SL SR",
  "5.0": "FL FR FC BL BR",
  "5.0(side)": "FL FR FC SL SR",
};
const NAMED = Object.entries({
  ...VERSION_1,
  6.1: "FL FR FC LFE BC SL SR",
  7.1: "FL FR FC LFE BL BR SL SR",
  "5.1.2": "FL FR FC LFE SL SR TFL TFR",
  "5.1.4": "FL FR FC LFE SL SR TFL TFR TBL TBR",
  "7.1.2": "FL FR FC LFE BL BR SL SR TFL TFR",
  "7.1.4": "FL FR FC LFE BL BR SL SR TFL TFR TBL TBR",
});

const ACN = [..."WYZXVTRSUQOMKLNP"];
const B_FORMATS = words("WXY WXYZ WXYUV WXYZUV WXYUVPQ WXYZUVPQ WXYZRSTUV WXYZRSTUVPQ WXYZRSTUVKLMNOPQ");
const B_FORMAT_POWERS = Object.entries({ W: 1 / 2, STUV: 4 / 3, LM: 45 / 32, NO: 9 / 5, PQ: 8 / 5 });
const p = (1 + Math.sqrt(5)) / 2;
const q = 1 / p;
// prettier-ignore
const AXES = {
  1: [[1, 0, 0], [0, 1, 0], [0, 0, 1]],
  2: [[0, 1, p], [0, 1, -p], [p, 0, 1], [-p, 0, 1], [1, p, 0], [1, -p, 0]],
  3: [[0, q, p], [0, q, -p], [p, 0, q], [-p, 0, q], [q, p, 0], [q, -p, 0],
      [1, 1, 1], [1, 1, -1], [1, -1, 1], [1, -1, -1]],
};

/** From the header's fields, `channels` as a BigInt. Undefined for values that are not allowed. */
export function layoutOf(kind, channels) {
  const count = Number(channels);
  if (kind === 0) {
    const speakers = [...SPEAKER_BITS].filter(([, bit]) => (channels >> BigInt(bit)) & 1n);
    const known = speakers.reduce((mask, [, bit]) => mask + 2 ** bit, 0);
    if (count && known === count) return ofSpeakers(speakers.map(([name]) => name));
  } else if (kind === 1 && count >= 1 && count <= 64) {
    const names = Array.from({ length: count }, (_, index) => `${index + 1}`);
    const groups = names.map((name) => picked("mono", [name], names));
    return { name: `discrete ${count}`, kind: "discrete", channels: names, groups };
  } else if (kind === 2 && [4, 9, 16].includes(count)) {
    return ofField("ambisonic", Math.sqrt(count) - 1, ACN.slice(0, count));
  } else if (kind === 3) {
    const letters = B_FORMATS.find((each) => each.length === count);
    if (letters) return ofField("b-format", count, [...letters]);
  }
}

export function version1Layout(name) {
  if (Object.hasOwn(VERSION_1, name)) return ofSpeakers(words(VERSION_1[name]));
}

/** A field's channel over the same one in AmbiX. */
export function fieldGain(kind, letter) {
  const found = kind === "b-format" && B_FORMAT_POWERS.find(([letters]) => letters.includes(letter));
  return found ? Math.sqrt(found[1]) : 1;
}

function picked(coded, places, channels) {
  return { coded, gains: channels.map((channel) => places.map((place) => Number(place === channel))) };
}

function ofSpeakers(channels) {
  const left = new Set(channels);
  const places = words(`FL FR FC LFE ${left.has("BL") || left.has("BR") ? "BL BR" : "SL SR"}`);
  const bed = places.filter((speaker) => left.delete(speaker));
  const small = ["mono", "stereo"].find((name) => `${CODED[name]}` === `${bed}`);
  const groups = bed.length ? [picked(small ?? "5.1", small ? bed : places, channels)] : [];
  for (const speaker of left) {
    const partner = PARTNERS.get(speaker);
    const isPair = left.delete(partner);
    groups.push(picked(isPair ? "stereo" : "mono", isPair ? [speaker, partner] : [speaker], channels));
  }
  const name = NAMED.find(([, speakers]) => speakers === channels.join(" "))?.[0] ?? channels.join("+");
  return { name, kind: "speakers", channels, groups };
}

function ofField(kind, number, channels) {
  const order = Math.floor(Math.sqrt(Math.max(...channels.map((letter) => ACN.indexOf(letter)))));
  const groups = AXES[order].map((axis) => {
    const waves = [1, -1].map((sign) => harmonics(...axis.map((x) => (sign * x) / Math.hypot(...axis))));
    const gains = channels.map((letter) => waves.map((wave) => wave[letter] * fieldGain(kind, letter)));
    return { coded: "stereo", gains };
  });
  return { name: `${kind} ${number}`, kind, channels, groups, order };
}

function harmonics(x, y, z) {
  const { sqrt } = Math;
  return {
    W: 1,
    Y: y,
    Z: z,
    X: x,
    V: sqrt(3) * x * y,
    T: sqrt(3) * y * z,
    R: (3 * z * z - 1) / 2,
    S: sqrt(3) * x * z,
    U: (sqrt(3) * (x * x - y * y)) / 2,
    Q: sqrt(5 / 8) * y * (3 * x * x - y * y),
    O: sqrt(15) * x * y * z,
    M: sqrt(3 / 8) * y * (5 * z * z - 1),
    K: (z * (5 * z * z - 3)) / 2,
    L: sqrt(3 / 8) * x * (5 * z * z - 1),
    N: (sqrt(15) * z * (x * x - y * y)) / 2,
    P: sqrt(5 / 8) * x * (x * x - 3 * y * y),
  };
}
