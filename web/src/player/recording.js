// The page's handle on a worker that has one file open.

import { proxy, wrap } from "comlink";

// A worker must come from the page's own site, but may import from any.
const IMPORT = `import ${JSON.stringify(new URL("worker.js", import.meta.url))};`;
const WORKER = URL.createObjectURL(new Blob([IMPORT], { type: "text/javascript" }));

export class Recording {
  #worker = new Worker(WORKER, { type: "module" });
  #remote = wrap(this.#worker);

  /** `source` is a Blob or an address. */
  constructor(source) {
    /** A promise of its title, duration and so on. */
    this.description = new Promise((resolve, reject) => {
      this.#worker.onerror = () => reject(new Error("The decoder could not be started."));
      this.#remote.open(source).then(resolve, reject);
    });
  }

  async load(onProgress = () => {}) {
    await this.description;
    let isLoading = true; // When one download fails, the others still report.
    const report = proxy((...counts) => void (isLoading && onProgress(...counts)));
    await this.#remote.load(report).finally(() => (isLoading = false));
  }

  seek(sample, speakers) {
    return this.#remote.seek(sample, speakers);
  }

  next() {
    return this.#remote.next();
  }

  wav(onProgress = () => {}) {
    return this.#remote.wav(proxy(onProgress));
  }

  /** Calls that are under way never return. */
  close() {
    this.#worker.terminate();
  }
}
