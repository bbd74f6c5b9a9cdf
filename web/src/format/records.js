// The parts of a .vcn file, from their bytes. See docs/format.md. A part that is not intact gives undefined.

import CRC32 from "crc-32";

import { layoutOf, version1Layout } from "./layouts.js";

export const FRAME_RATE = 25;
export const PAD = -100;
export const MOST_HEADER_BYTES = 45;

const MOST_PARTS = 1024;
const MOST_JSON_BYTES = 1 << 20;
const MOST_EDGE_BYTES = 4 * 64;
const BLOCK_MARK = 0x42b7;
const END_MARK = 0x45b7;

const fieldsOf = (data) => new DataView(data.buffer, data.byteOffset, data.length);
const ascii = (data) => String.fromCharCode(...data);
const bytesFor = (bits) => Math.ceil(bits / 8);

export function damaged(where) {
  return new Error(`This file is damaged ${where}. "vcnac decode --recover" may save the rest of it.`);
}

/** Whether the first `length` bytes end in their checksum. */
function isIntact(data, length, seed) {
  if (length < 4 || length > data.length) return false;
  return CRC32.buf(data.subarray(0, length - 4), seed) === fieldsOf(data).getInt32(length - 4, true);
}

export function parseHeader(data) {
  if (ascii(data.subarray(0, 4)) !== "\x89VCN") throw new Error("This is not a .vcn file.");
  const [version, fields] = [data[4], fieldsOf(data)];
  if (version > 2) throw new Error(`This file is of format version ${version}, which needs a newer player.`);
  const bytes = version === 1 ? 44 : 45;
  if (!version || !isIntact(data, bytes, 0)) throw damaged("in its header");
  const header = {
    version,
    bytes,
    seed: fields.getInt32(bytes - 4, true),
    extraBytes: fields.getUint32(bytes - 8, true),
    model: Array.from(data.subarray(bytes - 24, bytes - 8), (x) => x.toString(16).padStart(2, "0")).join(""),
    ...(version === 1
      ? {
          varies: 0,
          codebooks: data[5],
          rate: fields.getUint32(6, true),
          layout: version1Layout(ascii(data.subarray(10, 20)).replace(/\0+$/, "")),
        }
      : {
          varies: data[5],
          codebooks: fields.getUint16(6, true),
          rate: fields.getUint32(8, true),
          layout: layoutOf(data[12], fields.getBigUint64(13, true)),
        }),
  };
  const { varies, codebooks, rate, layout, extraBytes } = header;
  const isAllowed =
    codebooks >= 1 && codebooks <= (version === 1 ? 80 : 1024) && rate >= 1000 && rate <= 768000;
  if (!isAllowed || !layout || varies > 1 || extraBytes > 1 << 26) throw damaged("in its header");
  const frameBits = layout.groups.length * (12 * codebooks + 2);
  const blockFrames = FRAME_RATE * Math.ceil((varies ? 61440 : 7680) / (FRAME_RATE * frameBits));
  const endBytes = version === 1 ? 14 : 23 + 4 * layout.channels.length;
  return { ...header, frameBits, blockFrames, endBytes };
}

/** Gives { tags, details, pictures, firstSamples }. */
export function parseExtras(data, { version, seed, extraBytes }) {
  const extras = { tags: {}, details: {}, pictures: [] };
  if (data.length < extraBytes) return;
  try {
    if (version === 1 && extraBytes) {
      return isIntact(data, data.length, seed)
        ? { ...extras, tags: object(data.subarray(0, -4)) }
        : undefined;
    }
    for (let parts = 0; data.length; parts++) {
      const length = 12 + fieldsOf(data).getUint32(4, true);
      if (parts === MOST_PARTS || !isIntact(data, length, seed)) return;
      const [kind, content] = [ascii(data.subarray(0, 4)), data.subarray(8, length - 4)];
      if (kind === "tags") Object.assign(extras.tags, object(content));
      if (kind === "json") Object.assign(extras.details, object(content));
      if (kind === "edge") extras.firstSamples = halfFloats(content.subarray(0, MOST_EDGE_BYTES));
      if (kind === "pict") {
        const zero = content.indexOf(0);
        extras.pictures.push({ ...object(content.subarray(0, zero)), image: content.subarray(zero + 1) });
      }
      data = data.subarray(length);
    }
    return extras;
  } catch {
    return;
  }
}

function object(data) {
  const value = data.length <= MOST_JSON_BYTES && JSON.parse(new TextDecoder().decode(data));
  if (Object.getPrototypeOf(value) !== Object.prototype) throw new TypeError("not a JSON object");
  return value;
}

function halfFloats(data) {
  return Array.from({ length: data.length >> 1 }, (_, index) => {
    const bits = fieldsOf(data).getUint16(2 * index, true);
    const [exponent, fraction] = [(bits >> 10) & 31, (bits & 1023) / 1024];
    return (bits >> 15 ? -1 : 1) * (exponent ? 2 ** (exponent - 15) * (1 + fraction) : 2 ** -14 * fraction);
  });
}

/** Gives { samples, lastSamples }, the first as a BigInt. The record is at `position` in the file. */
export function parseEnd(data, position, { version, seed, endBytes }) {
  const fields = fieldsOf(data);
  if (!isIntact(data, endBytes, seed) || fields.getUint16(0, true) !== END_MARK) return;
  const samples = fields.getBigUint64(2, true);
  if (version === 1) return { samples };
  if (Number(fields.getBigUint64(10, true)) !== position) return;
  return { samples, lastSamples: data[18] & 2 ? halfFloats(data.subarray(19, -4)) : undefined };
}

const countBits = (header) => 32 - Math.clz32(header.codebooks);

/** The bytes of a block of so many frames or, if the counts vary, the most. */
export function blockBytes(header, frames = header.blockFrames) {
  const slots = header.varies ? frames * header.layout.groups.length : 0;
  return 12 + bytesFor(slots) + bytesFor(slots * countBits(header)) + bytesFor(frames * header.frameBits);
}

/** Gives { first, frames, bytes, tokens } for the block that starts `data`. tokens[frame][group] is an array. */
export function parseBlock(data, header) {
  const fields = fieldsOf(data);
  if (data.length < 12 || fields.getUint16(0, true) !== BLOCK_MARK) return;
  const [first, frames] = [fields.getUint32(2, true), fields.getUint16(6, true)];
  if (first % header.blockFrames || frames < 1 || frames > header.blockFrames) return;

  let bit = 64;
  const read = (bits) => {
    let value = 0;
    for (const stop = bit + bits; bit < stop; bit++)
      value = 2 * value + ((data[bit >> 3] >> (7 - (bit & 7))) & 1);
    return value;
  };
  /** A value for each frame and group, and then on to the next byte. */
  const section = (value) => {
    const values = Array.from({ length: frames }, (_, frame) =>
      header.layout.groups.map((_, group) => value(frame, group)),
    );
    bit = 8 * bytesFor(bit);
    return values;
  };

  let counts;
  if (header.varies) {
    const [changes, latest] = [section(() => read(1)), header.layout.groups.map(() => 0)];
    counts = section((frame, group) =>
      changes[frame][group] ? (latest[group] = read(countBits(header))) : latest[group],
    );
    if (counts.flat().some((count) => count > header.codebooks)) return;
  }
  const tokens = section((frame, group) =>
    Array.from({ length: counts?.[frame][group] ?? header.codebooks }, (_, index) => read(index ? 12 : 14)),
  );
  const bytes = bit / 8 + 4;
  if (isIntact(data, bytes, header.seed)) return { first, frames, bytes, tokens };
}
