// The element <vcn-player>. See docs/web.md.

import { clock } from "../clock.js";
import markup from "./element.html";
import style from "./element.css";
import { removeFromSystem, showInSystem } from "./media-session.js";
import { Playback } from "./playback.js";
import { Recording } from "./recording.js";

const SKIP_SECONDS = 10;
const ARROW_SECONDS = 5;
const RESTART_SECONDS = 3; // Further into a chapter, "previous" goes to its own start.

/** A .vcn file's audio as a WAV file. `source` is a Blob or an address. */
export async function decodeToWav(source, { onProgress, signal } = {}) {
  signal?.throwIfAborted();
  const recording = new Recording(resolved(source));
  const aborted = new Promise((_, reject) => signal?.addEventListener("abort", () => reject(signal.reason)));
  const wav = recording.load().then(() => recording.wav(onProgress));
  return Promise.race([wav, aborted]).finally(() => recording.close());
}

function resolved(source) {
  return source instanceof Blob ? source : new URL(source, document.baseURI).href;
}

function fileName(source) {
  if (source instanceof Blob) return source.name ?? "audio";
  const name = new URL(source).pathname.split("/").at(-1);
  return new URLSearchParams(`name=${name.replace(/[+&]/g, encodeURIComponent)}`).get("name") || "audio";
}

export class VcnPlayer extends HTMLElement {
  static observedAttributes = ["src"];

  #parts = {};
  #source;
  #recording;
  #description;
  #playback;
  #coverUrl;
  #saving;
  #timer;
  #isDragging = false;
  #isMuted = false;
  #wasPaused = true;

  #actions = {
    play: () => this.play(),
    pause: () => this.pause(),
    stop: () => this.pause(),
    seekto: ({ seekTime }) => (this.currentTime = seekTime),
    seekbackward: ({ seekOffset }) => (this.currentTime -= seekOffset ?? SKIP_SECONDS),
    seekforward: ({ seekOffset }) => (this.currentTime += seekOffset ?? SKIP_SECONDS),
    previoustrack: () => (this.currentTime = this.#chapterAt(this.currentTime - RESTART_SECONDS)?.start ?? 0),
    nexttrack: () => {
      const { chapters } = this.#description;
      const next = chapters[chapters.indexOf(this.#chapterAt(this.currentTime)) + 1];
      if (next) this.currentTime = next.start;
    },
  };

  #keys = {
    " ": () => this.#toggle(),
    k: () => this.#toggle(),
    j: () => (this.currentTime -= SKIP_SECONDS),
    l: () => (this.currentTime += SKIP_SECONDS),
    arrowleft: () => (this.currentTime -= ARROW_SECONDS),
    arrowright: () => (this.currentTime += ARROW_SECONDS),
    arrowup: () => this.#setVolume(this.#parts.volume.valueAsNumber + 0.1),
    arrowdown: () => this.#setVolume(this.#parts.volume.valueAsNumber - 0.1),
    m: () => this.#parts.mute.click(),
    home: () => (this.currentTime = 0),
    end: () => (this.currentTime = this.duration),
    p: this.#actions.previoustrack,
    n: this.#actions.nexttrack,
  };

  constructor() {
    super();
    const root = this.attachShadow({ mode: "open" });
    root.innerHTML = `<style>${style}</style>${markup}`;
    for (const part of root.querySelectorAll("[id]")) this.#parts[part.id] = part;
    const { toggle, back, forward, position, volume, mute, save, cover } = this.#parts;
    toggle.onclick = () => this.#toggle();
    back.onclick = this.#actions.seekbackward;
    forward.onclick = this.#actions.seekforward;
    position.oninput = () => {
      this.#isDragging = true;
      this.#showTime();
    };
    position.onchange = () => {
      this.#isDragging = false;
      this.currentTime = position.valueAsNumber;
    };
    position.onpointerup = position.onpointercancel = () => (this.#isDragging = false);
    volume.oninput = () => this.#setVolume(volume.valueAsNumber);
    mute.onclick = () => this.#setVolume(volume.valueAsNumber, !this.#isMuted);
    save.onclick = () => (this.#saving ? this.#saving.abort() : this.#save());
    cover.onerror = () => (cover.hidden = true);
    this.addEventListener("keydown", (event) => this.handleKey(event));
  }

  attributeChangedCallback(_name, _before, address) {
    if (!address) this.#close();
    else if (this.isConnected) this.open(address);
  }

  connectedCallback() {
    if (!this.#recording && this.getAttribute("src")) this.open(this.getAttribute("src"));
  }

  disconnectedCallback() {
    this.#close();
  }

  /** `source` is a Blob or an address. A fault is shown, and sent as an `error` event. */
  async open(source) {
    this.#close();
    this.#say("Opening…");
    try {
      this.#source = resolved(source);
      this.#parts.title.textContent = fileName(this.#source);
      this.#recording = new Recording(this.#source);
      const description = await this.#recording.description;
      this.#description = { ...description, title: description.title || fileName(this.#source) };
      this.#playback = new Playback(this.#recording, description.duration, {
        change: () => this.#showState(),
        progress: (done, total) => this.#showDownload(done, total),
        error: (error) => this.#fail(error),
      });
    } catch (error) {
      return this.#fail(error);
    }
    this.#say("");
    this.#showDescription();
    this.#setVolume(this.#parts.volume.valueAsNumber, this.#isMuted);
    this.#showState();
    this.dispatchEvent(new CustomEvent("loadedmetadata", { detail: this.#description }));
    if (this.hasAttribute("autoplay")) this.play();
  }

  play() {
    if (!this.#playback) return;
    this.#parts.error.textContent = "";
    this.#playback.play();
  }

  pause() {
    this.#playback?.pause();
  }

  get paused() {
    return this.#playback?.paused ?? true;
  }

  get duration() {
    return this.#description?.duration ?? 0;
  }

  get currentTime() {
    return this.#playback?.time ?? 0;
  }

  set currentTime(seconds) {
    if (!this.#playback || !Number.isFinite(seconds)) return;
    this.#parts.error.textContent = "";
    this.#playback.seek(seconds);
  }

  /** For a page that gives the player its keys, wherever the focus is. */
  handleKey(event) {
    const [[target], key] = [event.composedPath(), event.key?.toLowerCase()];
    const isTaken = event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey;
    if (!this.#playback || !Object.hasOwn(this.#keys, key) || isTaken || this.#needsKey(target, key)) return;
    event.preventDefault();
    this.#keys[key]();
  }

  /** Whether the element in focus has its own use for the key. */
  #needsKey(target, key) {
    if (target === this.#parts.position) return false;
    if (target === this.#parts.volume) return key.length > 1;
    if (target.matches?.("button, summary")) return key === " ";
    return target.isContentEditable || target.matches?.("input, select, textarea");
  }

  #close() {
    clearInterval(this.#timer);
    this.#saving?.abort();
    this.#playback?.close();
    this.#recording?.close();
    removeFromSystem(this);
    URL.revokeObjectURL(this.#coverUrl);
    this.#recording = this.#description = this.#playback = this.#coverUrl = undefined;
    this.#parts.error.textContent = "";
    this.#say("");
    this.#showDescription();
    this.#showState();
  }

  #toggle() {
    if (this.paused) this.play();
    else this.pause();
  }

  #chapterAt(seconds) {
    return this.#description?.chapters.findLast(({ start }) => start <= seconds + 0.001);
  }

  #setVolume(level, isMuted = false) {
    const { volume, mute } = this.#parts;
    volume.value = level;
    volume.style.setProperty("--filled", isMuted ? 0 : volume.value);
    mute.setAttribute("aria-pressed", (this.#isMuted = isMuted));
    if (this.#playback) this.#playback.volume = isMuted ? 0 : volume.valueAsNumber ** 2;
  }

  async #save() {
    const { saveText } = this.#parts;
    const { signal } = (this.#saving = new AbortController());
    const onProgress = (share) =>
      signal.aborted || (saveText.textContent = `Cancel ${Math.floor(100 * share)}%`);
    onProgress(0);
    try {
      const href = URL.createObjectURL(await decodeToWav(this.#source, { onProgress, signal }));
      const download = `${fileName(this.#source).replace(/\.vcn$/i, "")}.wav`;
      Object.assign(document.createElement("a"), { href, download }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      if (!signal.aborted) this.#fail(error);
    }
    this.#saving.abort(); // Progress that is still on its way is not shown.
    this.#saving = undefined;
    saveText.textContent = "Save WAV";
  }

  #fail(error) {
    this.#say("");
    this.#parts.error.textContent = error.message;
    this.dispatchEvent(new CustomEvent("error", { detail: error }));
  }

  #say(text, share) {
    const { status, progress } = this.#parts;
    status.textContent = text;
    progress.hidden = share === undefined;
    progress.value = share ?? 0;
  }

  #showDownload(done, total) {
    if (done >= total) this.#say("");
    else this.#say(`Fetching the decoder: ${done} of ${total} MB`, done / total);
  }

  #showDescription() {
    const { title, byline, facts, cover, chapters, length, position, controls } = this.#parts;
    const about = this.#description;
    const made = (tag, textContent) =>
      Object.assign(document.createElement(tag), { textContent, dir: "auto" });
    controls.disabled = !about;
    title.textContent = about?.title ?? "";
    byline.textContent = [about?.artist, about?.album].filter(Boolean).join(" · ");
    length.textContent = clock(this.duration);
    position.max = this.duration;
    cover.hidden = !about?.cover;
    if (about?.cover) cover.src = this.#coverUrl = URL.createObjectURL(about.cover);
    const bitrate = about && `${(about.bitrate / 1000).toFixed(2)} kbit/s${about.varies ? " on average" : ""}`;
    const shown = about ? [about.layout, bitrate, `${about.sampleRate / 1000} kHz`] : [];
    facts.replaceChildren(...shown.map((fact) => made("li", fact)));
    chapters.replaceChildren(
      ...(about?.chapters ?? []).map(({ start, title }, index) => {
        const button = document.createElement("button");
        button.append(made("span", title || `Chapter ${index + 1}`), made("time", clock(start)));
        button.onclick = () => (this.currentTime = start);
        return button;
      }),
    );
  }

  #showState() {
    const { toggle } = this.#parts;
    toggle.ariaLabel = this.paused ? "Play" : "Pause";
    toggle.dataset.state = this.paused ? "paused" : this.#playback.waiting ? "waiting" : "playing";
    clearInterval(this.#timer);
    if (!this.paused) this.#timer = setInterval(() => this.#showTime(), 100);
    this.#showTime();
    if (this.#description) showInSystem(this, this.#description, this.#coverUrl, this.#actions);
    if (this.paused === this.#wasPaused) return;
    this.#wasPaused = this.paused;
    this.dispatchEvent(new Event(this.paused ? "pause" : "play"));
    if (this.paused && this.#playback?.ended) this.dispatchEvent(new Event("ended"));
  }

  #showTime() {
    const { position, elapsed, chapters } = this.#parts;
    if (!this.#isDragging) position.value = this.currentTime;
    const seconds = position.valueAsNumber;
    position.style.setProperty("--filled", seconds / this.duration || 0);
    position.ariaValueText = `${clock(seconds)} of ${clock(this.duration)}`;
    elapsed.textContent = clock(seconds);
    const current = chapters.children[this.#description?.chapters.indexOf(this.#chapterAt(seconds))];
    chapters.querySelector("[aria-current]")?.removeAttribute("aria-current");
    current?.setAttribute("aria-current", "true");
  }
}

customElements.define("vcn-player", VcnPlayer);
