// Plays all of a trial's signals in step and lets one through, so that a switch keeps the place.
const FADE_SECONDS = 0.005;
const SAMPLE_RATE = 48000;
const LEAD_SECONDS = 0.02; // A fade that is already due would start late, and run into the next.
const RISE = Float32Array.from({ length: 65 }, (_, i) => Math.sin((Math.PI / 2) * (i / 64)) ** 2);
const FALL = RISE.toReversed();

export class Player {
  context = new AudioContext({ sampleRate: SAMPLE_RATE });
  selected = 0;
  loop = true;
  #buffers = [];
  #voices = [];
  #startedAt = 0;
  #offset = 0;
  #audible = null; // The gain that the last fade leaves open.
  #fadesEndAt = 0;

  async load(files) {
    this.pause();
    this.#buffers = await Promise.all(files.map((file) => this.context.decodeAudioData(file)));
    this.duration = this.#buffers[0].duration;
    this.selected = this.#offset = 0;
    this.setRegion(0, this.duration);
  }

  get playing() {
    return this.#voices.length > 0;
  }

  // In seconds from the start of the clip.
  get position() {
    const elapsed = this.playing ? Math.max(0, this.context.currentTime - this.#startedAt) : 0;
    return this.from + ((this.#offset + elapsed) % (this.to - this.from));
  }

  setRegion(from, to) {
    const wasPlaying = this.playing;
    this.pause();
    [this.from, this.to, this.#offset] = [from, to, 0];
    if (wasPlaying) this.play();
  }

  setLoop(loop) {
    this.loop = loop;
    for (const { source } of this.#voices) source.loop = loop;
  }

  play() {
    if (this.playing) return;
    this.context.resume();
    const voices = this.#buffers.map((buffer) => {
      const source = new AudioBufferSourceNode(this.context, { buffer: this.#region(buffer), loop: this.loop });
      const level = new GainNode(this.context, { gain: 0 });
      source.connect(level).connect(this.context.destination);
      return { source, gain: level.gain };
    });
    // A moment ahead, so that all start on the same sample.
    this.#startedAt = this.context.currentTime + 0.05;
    for (const { source } of voices) source.start(this.#startedAt, this.#offset);
    voices[0].source.onended = () => {
      if (this.#voices === voices) [this.#voices, this.#offset] = [[], 0];
    };
    this.#voices = voices;
    this.#audible = null;
    this.#fadeTo(this.selected);
  }

  pause() {
    if (!this.playing) return;
    this.#offset = this.position - this.from;
    this.#fadeTo(null);
    for (const { source } of this.#voices) source.stop(this.#fadesEndAt);
    this.#voices = [];
  }

  select(slot) {
    this.selected = slot;
    if (this.playing) this.#fadeTo(slot);
    else this.play();
  }

  // BS.1534-3 forbids a cross-fade: one signal fades out, and only then does the next fade in.
  #fadeTo(slot) {
    const next = this.#voices[slot]?.gain ?? null;
    if (next === this.#audible) return;
    let time = Math.max(this.context.currentTime + LEAD_SECONDS, this.#startedAt, this.#fadesEndAt);
    for (const [gain, curve] of [[this.#audible, FALL], [next, RISE]]) {
      if (!gain) continue;
      gain.setValueCurveAtTime(curve, time, FADE_SECONDS);
      time += FADE_SECONDS;
    }
    // Two curves on one gain may not touch.
    [this.#audible, this.#fadesEndAt] = [next, time + 0.001];
  }

  // The looped stretch, faded at both ends so that its seam does not click.
  #region(buffer) {
    const [start, end, fade] = [this.from, this.to, FADE_SECONDS].map((seconds) => Math.round(seconds * SAMPLE_RATE));
    const region = this.context.createBuffer(buffer.numberOfChannels, end - start, SAMPLE_RATE);
    for (let channel = 0; channel < buffer.numberOfChannels; channel++) {
      const samples = buffer.getChannelData(channel).slice(start, end);
      for (let i = 0; i < fade; i++) {
        const gain = Math.sin((Math.PI / 2) * (i / fade)) ** 2;
        samples[i] *= gain;
        samples[samples.length - 1 - i] *= gain;
      }
      region.copyToChannel(samples, channel);
    }
    return region;
  }
}
