// Plays a recording's chunks back to back, and keeps a few seconds of them ready.

import { SAMPLE_RATE } from "../wav.js";

const AHEAD_SECONDS = 4;
const START_DELAY = 0.05;

export class Playback {
  #context = new AudioContext({ sampleRate: SAMPLE_RATE, latencyHint: "playback" });
  #gain = new GainNode(this.#context);
  #recording;
  #duration;
  #on;
  #run = newRun(0);
  #isLoaded = false;
  #isFilling = false;

  /** `on` has the callbacks `change`, `progress` and `error`. */
  constructor(recording, duration, on) {
    [this.#recording, this.#duration, this.#on] = [recording, duration, on];
    const { destination } = this.#context;
    if (destination.maxChannelCount >= 6) destination.channelCount = 6;
    this.#gain.connect(destination);
    this.#context.onstatechange = on.change;
    this.#context.suspend();
  }

  get paused() {
    return this.#context.state !== "running";
  }

  get waiting() {
    return !this.paused && !this.#run.sources.size;
  }

  get ended() {
    return this.time >= this.#duration;
  }

  /** In seconds. */
  get time() {
    const { sample, endsAt, first } = this.#run;
    const unheard = Math.max(0, endsAt - this.#context.currentTime * SAMPLE_RATE);
    return Math.max(first, sample - unheard) / SAMPLE_RATE;
  }

  set volume(volume) {
    this.#gain.gain.setTargetAtTime(volume, this.#context.currentTime, this.paused ? 0 : 0.01);
  }

  /** It stays paused if the browser wants a click first. */
  play() {
    if (this.ended) this.seek(0);
    else if (this.#run.isOver && !this.#run.sources.size) this.seek(this.time); // After a fault, try again.
    this.#context.resume();
    this.#fill();
  }

  pause() {
    this.#context.suspend();
  }

  seek(seconds) {
    this.#silence();
    this.#run = newRun(Math.round(Math.min(Math.max(seconds, 0), this.#duration) * SAMPLE_RATE));
    if (this.#isLoaded) this.#fill();
    this.#on.change();
  }

  /** The recording must be closed with it. */
  close() {
    this.#silence();
    this.#context.onstatechange = null;
    this.#context.close();
  }

  #silence() {
    for (const source of this.#run.sources) {
      source.onended = null;
      source.stop();
      source.disconnect();
    }
  }

  /**
   * The end of each chunk calls this again, since a timer would be slowed in a hidden tab. It asks for one
   * chunk at a time, so that a burst of seeks costs only the first and the last.
   */
  async #fill() {
    if (this.#isFilling) return;
    this.#isFilling = true;
    let run;
    while (!(run = this.#run).isOver && run.sample / SAMPLE_RATE < this.time + AHEAD_SECONDS) {
      try {
        await this.#advance(run);
      } catch (error) {
        run.isOver = true;
        if (run === this.#run) this.#on.error(error);
      }
    }
    this.#isFilling = false;
    if (run.isOver && !run.sources.size) this.pause();
  }

  async #advance(run) {
    if (!this.#isLoaded) {
      await this.#recording.load(this.#on.progress);
      this.#isLoaded = true;
    } else if (!run.hasBegun) {
      await this.#recording.seek(run.first, this.#context.destination.channelCount);
      run.hasBegun = true;
    } else {
      const channels = await this.#recording.next();
      if (!channels) run.isOver = true;
      else if (run === this.#run) this.#schedule(run, channels);
    }
  }

  #schedule(run, channels) {
    const { length } = channels[0];
    const buffer = this.#context.createBuffer(channels.length, length, SAMPLE_RATE);
    channels.forEach((samples, channel) => buffer.copyToChannel(samples, channel));
    const source = new AudioBufferSourceNode(this.#context, { buffer });
    source.connect(this.#gain);
    source.onended = () => {
      run.sources.delete(source);
      this.#fill();
      this.#on.change();
    };
    // Times are whole samples, so that the chunks meet exactly.
    const now = this.#context.currentTime * SAMPLE_RATE;
    const start = run.endsAt > now ? run.endsAt : Math.ceil(now + START_DELAY * SAMPLE_RATE);
    source.start(start / SAMPLE_RATE);
    run.sources.add(source);
    run.endsAt = start + length;
    run.sample += length;
    this.#on.change();
  }
}

/** From one seek to the next. The audio up to `sample` is ready, and ends at the context's sample `endsAt`. */
function newRun(first) {
  return { first, sample: first, endsAt: 0, sources: new Set(), hasBegun: false, isOver: false };
}
