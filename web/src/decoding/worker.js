// One file's reader and decoder, away from the page's thread.

import { expose, transfer } from "comlink";

import { Reader } from "../format/reader.js";
import { interleaved, wavHeader } from "../wav.js";
import { decoded, lengthOf } from "./decoder.js";
import { described } from "./description.js";
import { listeningGains, mixed } from "./mixing.js";
import { checkModel, loadModel } from "./model.js";

let reader, model, chunks, gains;

expose({
  /** `source` is a Blob or an address. */
  async open(source) {
    reader = await Reader.open(source);
    checkModel(reader.header);
    return described(reader);
  },

  /** `onProgress` gets the whole megabytes that are fetched, and their total. */
  async load(onProgress) {
    model = await loadModel(reader.header, onProgress);
  },

  seek(sample, speakers) {
    chunks = decoded(reader, model, sample);
    gains = listeningGains(reader.header.layout, speakers);
  },

  /** The next chunk for the speakers, or undefined after the last. */
  async next() {
    const { value } = await chunks.next();
    if (!value) return;
    const heard = mixed(value, gains);
    const buffers = heard.map((channel) => channel.buffer);
    return transfer(heard, buffers);
  },

  /** `onProgress` gets the share that is done. */
  async wav(onProgress) {
    const length = lengthOf(reader);
    const parts = [wavHeader(reader.header.layout, length)];
    let done = 0;
    for await (const chunk of decoded(reader, model, 0)) {
      parts.push(new Blob([interleaved(chunk)])); // The browser may keep a Blob on disk.
      onProgress((done += chunk[0].length) / length);
    }
    return new Blob(parts, { type: "audio/wav" });
  },
});
