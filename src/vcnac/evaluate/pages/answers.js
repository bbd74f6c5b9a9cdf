// A listener's place in the test, and their ratings. Each rating stays in the browser until the server has it.
const PATIENCE_MS = 5000;

export class Answers {
  #name;
  #lastRatedAt = 0;
  #asked = 0;
  #answered = 0;
  progress; // The server's last word, with the ratings that it lacks. ratings[0] belongs to slot 1.

  constructor(name) {
    this.#name = name;
  }

  // An error has the `status` of the server's refusal, if it came to one.
  async #request(path, { patience = PATIENCE_MS, ...options } = {}) {
    const query = new URLSearchParams({ listener: this.#name, plan: this.progress?.plan ?? "" });
    let response, body;
    try {
      response = await fetch(`${path}?${query}`, { ...options, signal: AbortSignal.timeout(patience) });
      body = await (response.headers.get("Content-Type") === "audio/wav" ? response.arrayBuffer() : response.json());
    } catch {
      throw new Error("The server cannot be reached.");
    }
    if (!response.ok) throw Object.assign(new Error(body.error), { status: response.status });
    return body;
  }

  // `sent` holds the [key, value] of each stored rating that the request carries.
  async #update(path, options, sent = []) {
    const number = ++this.#asked;
    const progress = await this.#request(path, options);
    for (const [key, value] of sent) if (localStorage.getItem(key) === value) localStorage.removeItem(key);
    if (number < this.#answered) return; // Requests do not wait for each other, so replies come in any order.
    [this.#answered, this.progress] = [number, progress];
    for (const [slot, rating, time] of this.unsaved) {
      progress.ratings[slot - 1] = rating;
      this.#lastRatedAt = Math.max(this.#lastRatedAt, time);
    }
    this.#lastRatedAt = Math.max(this.#lastRatedAt, progress.lastRatedAt);
  }

  // One key a slot, so that two tabs do not overwrite each other.
  #key(slot) {
    return ["vcnac", this.progress.plan, this.progress.listenerId, this.progress.position, slot].join("/");
  }

  // As [slot, rating, time].
  get unsaved() {
    return this.progress.ratings.map((_, index) => JSON.parse(localStorage.getItem(this.#key(index + 1)))).filter(Boolean);
  }

  // Changes whenever the listener is due other audio.
  get place() {
    return [this.progress.plan, this.progress.isTrained, this.progress.position].join("/");
  }

  load() {
    return this.#update("progress");
  }

  audio(phase, position, slot) {
    return this.#request(`${phase}/${position}/audio/${slot}`, { patience: 60 * PATIENCE_MS });
  }

  endTraining() {
    return this.#update("training", { method: "PUT" });
  }

  rate(slot, rating) {
    // Later than every rating that this page has seen, even if another device's clock is ahead.
    this.#lastRatedAt = Math.max(Date.now(), this.#lastRatedAt + 1);
    localStorage.setItem(this.#key(slot), JSON.stringify([slot, rating, this.#lastRatedAt]));
    this.progress.ratings[slot - 1] = rating;
  }

  save(final) {
    const changes = this.unsaved;
    const body = JSON.stringify({ changes, final });
    const options = { method: "PUT", headers: { "Content-Type": "application/json" }, body, keepalive: true };
    const sent = changes.map((change) => [this.#key(change[0]), JSON.stringify(change)]);
    return this.#update(`trials/${this.progress.position}`, options, sent);
  }
}
