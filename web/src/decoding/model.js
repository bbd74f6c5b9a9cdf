// Fetches and loads the graphs that a file needs. The build defines MODEL_IDS and RUNTIME.

import { env, InferenceSession } from "onnxruntime-web/wasm";

import { fetched } from "../format/bytes.js";
import { downloadAll } from "./downloads.js";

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
  const [runtime, ...responses] = await downloadAll(files, folder, onProgress);
  const data = await Promise.all(responses.map((response) => response.arrayBuffer()));
  const externalData = [...weights.keys()].map((path) => ({ path, data: data.shift() }));
  const graphs = {};
  await withRuntime(runtime, async () => {
    for (const [index, name] of names.entries()) {
      const session = await InferenceSession.create(data[index], { externalData, ...QUICK_TO_LOAD });
      graphs[name] = { session, codebooks: chosen[index].codebooks };
    }
  });
  return { ...manifest, graphs };
}

/**
 * Answers ONNX Runtime's own request for its WebAssembly, which so is not downloaded twice. A browser keeps
 * the code that it compiles from a response for the next visit. From bytes, it spends seconds on it each time.
 */
async function withRuntime(response, load) {
  const { fetch } = globalThis;
  env.wasm.wasmPaths = { wasm: response.url };
  globalThis.fetch = async () => response.clone();
  await load().finally(() => (globalThis.fetch = fetch));
}
