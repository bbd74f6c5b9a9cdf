// Fetches and loads the graphs that a file needs. The build defines MODEL_IDS and RUNTIME.

import { env, InferenceSession } from "onnxruntime-web/wasm";

import { fetched } from "../format/bytes.js";

env.wasm.numThreads = 1; // Threads would need special headers from the server.

// "parallel" still runs on one thread, but skips the slow planning of which tensors share memory.
const QUICK_TO_LOAD = { graphOptimizationLevel: "basic", executionMode: "parallel" };

export function checkModel({ model }) {
  if (!MODEL_IDS.includes(model)) {
    throw new Error(`This file was made with a model that this player does not have (${model}).`);
  }
}

/** Gives the manifest's facts, and `graphs`: a { session, codebooks } for each coded layout in the file. */
export async function loadModel(header, onProgress) {
  const folder = new URL(`models/${header.model}/`, import.meta.url);
  const names = [...new Set(header.layout.groups.map((group) => group.coded))];
  const manifests = await Promise.all(
    names.map(async (name) => {
      const response = await fetched(new URL(`stream-decoder-${name}.json`, folder), { cache: "no-cache" });
      return response.json();
    }),
  );
  const chosen = manifests.map(({ graphs }) => graphs.find((graph) => graph.codebooks >= header.codebooks));
  const [manifest] = manifests;
  if (!chosen[0] || (header.varies && !manifest.varies_counts)) {
    throw new Error("This file has tokens that its model cannot have made.");
  }

  const weights = new Map(manifests.flatMap((each) => each.weights).map((file) => [file.file, file]));
  const files = [{ ...RUNTIME, file: `../../${RUNTIME.file}` }, ...weights.values(), ...chosen];
  const total = files.reduce((sum, file) => sum + file.bytes, 0);
  let done = 0;
  const [runtime, ...data] = await Promise.all(
    files.map((file) => download(file, folder, (bytes) => onProgress((done += bytes), total))),
  );

  env.wasm.wasmBinary = runtime;
  const externalData = [...weights.keys()].map((path) => ({ path, data: data.shift() }));
  const graphs = {};
  for (const [index, name] of names.entries()) {
    const session = await InferenceSession.create(data[index], { externalData, ...QUICK_TO_LOAD });
    graphs[name] = { session, codebooks: chosen[index].codebooks };
  }
  return { ...manifest, graphs };
}

/** The digest in the address makes any copy in the browser's cache good, whatever the server said of it. */
async function download({ file, bytes, sha256 }, folder, onBytes) {
  const url = new URL(`${file}?${sha256.slice(0, 16)}`, folder);

  async function attempt(cache) {
    const reader = (await fetched(url, { cache })).body.getReader();
    const data = new Uint8Array(bytes);
    let filled = 0;
    for (let part; (part = (await reader.read()).value); filled += part.length) {
      data.set(part, filled);
      onBytes(part.length);
    }
    if (filled < bytes) throw new Error(`${url} arrived cut off.`);
    return data;
  }

  return attempt("force-cache").catch(() => attempt("reload")); // The cache keeps failures too.
}
