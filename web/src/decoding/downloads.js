// Fetches the files that a manifest describes as { file, bytes, sha256 }.

import { fetched } from "../format/bytes.js";

/**
 * Gives their responses once all have arrived. `onProgress` gets whole megabytes, since a message for each of
 * a thousand pieces would slow the start.
 */
export function downloadAll(files, folder, onProgress) {
  const megabytes = (sizes) => Math.round(sizes.reduce((sum, size) => sum + size) / 1e6);
  const [arrived, total] = [files.map(() => 0), megabytes(files.map((file) => file.bytes))];
  let shown;
  const report = (index) => (bytes) => {
    arrived[index] = bytes;
    if (shown !== megabytes(arrived)) onProgress((shown = megabytes(arrived)), total);
  };
  return Promise.all(files.map((file, index) => download(file, folder, report(index))));
}

/** The digest in the address makes any copy in the browser's cache good, whatever the server said of it. */
function download({ file, bytes, sha256 }, folder, onArrived) {
  const url = new URL(`${file}?${sha256.slice(0, 16)}`, folder);

  async function attempt(cache) {
    const response = await fetched(url, { cache });
    let arrived = 0;
    const counter = new WritableStream({ write: (part) => onArrived((arrived += part.length)) });
    const copy = response.clone().body;
    await copy.pipeTo(counter).catch(() => {}); // A broken connection shows in the count.
    if (arrived !== bytes) throw new Error(`${url} did not arrive whole.`);
    return response;
  }

  return attempt("force-cache").catch(() => attempt("reload")); // The cache keeps failures too.
}
