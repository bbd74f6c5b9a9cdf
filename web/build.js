// Builds the player into a static folder. See docs/web.md.

import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import fs from "node:fs";
import { tmpdir } from "node:os";
import path from "node:path";
import { parseArgs } from "node:util";

import { build } from "esbuild";

const here = import.meta.dirname;
const typedIn = process.env.INIT_CWD ?? process.cwd();
const { values: options } = parseArgs({
  options: {
    out: { type: "string", default: path.join(here, "dist") },
    model: { type: "string", multiple: true, default: ["v1", "v2"] },
    "keep-models": { type: "boolean" },
  },
});
const out = path.resolve(typedIn, options.out);

function exportDecoders(model) {
  using scratch = fs.mkdtempDisposableSync(path.join(tmpdir(), "vcnac-"));
  const words = ["export", "--only", "stream-decoder", "--model", model, "-o", scratch.path];
  execFileSync("vcnac", words, { stdio: "inherit", cwd: typedIn });
  const id = JSON.parse(fs.readFileSync(path.join(scratch.path, "stream-decoder-mono.json"))).model;
  const folder = path.join(out, "models", id);
  fs.rmSync(folder, { recursive: true, force: true });
  fs.mkdirSync(folder, { recursive: true }); // A copy of the scratch folder would be private too.
  fs.cpSync(scratch.path, folder, { recursive: true });
}

/** Describes it as a manifest does its files. */
function copyRuntime() {
  const data = fs.readFileSync(new URL(import.meta.resolve("onnxruntime-web/ort-wasm-simd-threaded.wasm")));
  const file = "onnxruntime.wasm";
  fs.writeFileSync(path.join(out, file), data);
  return { file, bytes: data.length, sha256: createHash("sha256").update(data).digest("hex") };
}

if (options["keep-models"] && !fs.existsSync(path.join(out, "models"))) {
  console.error(`${out} has no models to keep`);
  process.exit(1);
}
try {
  if (!options["keep-models"]) options.model.forEach(exportDecoders);
} catch (error) {
  console.error(
    error.code === "ENOENT" ? 'vcnac is not on the PATH; run: pip install ".[onnx]"' : error.message,
  );
  process.exit(1);
}
await build({
  absWorkingDir: here,
  entryPoints: {
    "vcn-player": "src/player/element.js",
    worker: "src/decoding/worker.js",
    page: "src/page.js",
  },
  outdir: out,
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  loader: { ".css": "text", ".html": "text" },
  define: {
    MODEL_IDS: JSON.stringify(fs.readdirSync(path.join(out, "models"))),
    RUNTIME: JSON.stringify(copyRuntime()),
  },
});
fs.copyFileSync(path.join(here, "src", "index.html"), path.join(out, "index.html"));
console.error(`The player is in ${out}`);
