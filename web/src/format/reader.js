// Reads any part of a .vcn file, and holds only a block of it.

import { clock } from "../clock.js";
import { openBytes } from "./bytes.js";
import {
  blockBytes,
  damaged,
  FRAME_RATE,
  MOST_HEADER_BYTES,
  parseBlock,
  parseEnd,
  parseExtras,
  parseHeader,
} from "./records.js";

export class Reader {
  #bytes;
  #start;
  #stop;

  /** `source` is a Blob or an address. */
  static async open(source) {
    const reader = new Reader();
    await reader.#open(await openBytes(source));
    return reader;
  }

  async #open(bytes) {
    const header = (this.header = parseHeader(await bytes.read(0, MOST_HEADER_BYTES)));
    this.extras = parseExtras(await bytes.read(header.bytes, header.extraBytes), header);
    if (!this.extras) throw damaged("or cut off in its tags");
    this.#bytes = bytes;
    this.#start = header.bytes + header.extraBytes;
    this.#stop = Math.max(bytes.size - header.endBytes, this.#start);
    this.end = parseEnd(await bytes.read(this.#stop, header.endBytes), this.#stop, header);
    if (!this.end) throw damaged("or cut off at its end");

    const rate = BigInt(header.rate);
    this.frames = Number((BigInt(FRAME_RATE) * this.end.samples + rate - 1n) / rate);
    const [full, rest] = [Math.floor(this.frames / header.blockFrames), this.frames % header.blockFrames];
    const most = full * blockBytes(header) + (rest && blockBytes(header, rest));
    const held = this.#stop - this.#start;
    if (header.varies ? held > most || held < 12 * full : held !== most) throw damaged("in its length");
  }

  /** In bits a second: of the tokens or, if their counts vary, of the blocks. */
  get bitrate() {
    const { varies, frameBits } = this.header;
    return FRAME_RATE * (varies ? (8 * (this.#stop - this.#start)) / (this.frames || 1) : frameBits);
  }

  /** Each frame from `first` on, as its tokens for each group. */
  async *framesFrom(first) {
    const { header } = this;
    let [frame, position] = await this.#blockBefore(first);
    while (frame < this.frames) {
      const block = parseBlock(await this.#bytes.read(position, blockBytes(header)), header);
      if (block?.first !== frame || block.frames !== Math.min(header.blockFrames, this.frames - frame)) {
        throw damaged(`at ${clock(frame / FRAME_RATE)}`);
      }
      yield* block.tokens.slice(Math.max(0, first - frame));
      frame += block.frames;
      position += block.bytes;
    }
  }

  /** The first frame and the position of the block that holds `frame`. */
  async #blockBefore(frame) {
    const { header } = this;
    const number = Math.floor(frame / header.blockFrames);
    const wanted = number * header.blockFrames;
    if (!header.varies) return [wanted, this.#start + number * blockBytes(header)];
    let found = [0, this.#start];
    for (let [low, high] = [this.#start, this.#stop]; low < high && found[0] < wanted;) {
      const middle = Math.floor((low + high) / 2);
      const [block, position] = await this.#nextBlock(middle);
      if (block?.first <= wanted) [found, low] = [[block.first, position], position + block.bytes];
      else high = middle;
    }
    return found;
  }

  /** The first intact block from `position` on, if no more than one damaged block lies between. */
  async #nextBlock(position) {
    const data = await this.#bytes.read(position, 3 * blockBytes(this.header));
    for (let at = 0; at < data.length; at++) {
      const block = parseBlock(data.subarray(at), this.header);
      if (block) return [block, position + at];
    }
    return [];
  }
}
