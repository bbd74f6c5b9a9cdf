// An <audio> element and not Web Audio, because a page opened from disk may not fetch files.
// The controls are our own, since the element's keep every key to themselves.
const addresses = new Map();
let current; // The file that the number keys belong to.

// A browser cannot seek in a file whose server sends no byte ranges, such as Python's, so it gets the whole.
async function seekable(path) {
  if (location.protocol === "file:") return path;
  if (!addresses.has(path)) {
    const response = await fetch(path);
    if (!response.ok) throw new Error(response.statusText);
    addresses.set(path, URL.createObjectURL(await response.blob()));
  }
  return addresses.get(path);
}

for (const file of document.querySelectorAll(".file")) {
  const [audio, play, playhead, problem] = ["audio", ".play", ".playhead", ".problem"].map((s) => file.querySelector(s));
  const versions = [...file.querySelectorAll(".versions button")];
  let chosen = versions[0];

  async function switchTo(version) {
    [current, chosen, problem.textContent] = [file, version, ""];
    for (const other of versions) other.ariaPressed = other === version;
    try {
      const address = await seekable(version.dataset.audio);
      if (chosen !== version || !file.open) return;
      const position = audio.currentTime;
      audio.src = address;
      audio.currentTime = position;
      await audio.play();
    } catch (error) {
      // A quick second switch aborts the first.
      if (error.name !== "AbortError") problem.textContent = `${version.dataset.audio} cannot be played.`;
    }
  }

  function followPlayhead() {
    playhead.value = audio.currentTime;
    file.style.setProperty("--position", `${(100 * audio.currentTime) / playhead.max}%`);
  }

  for (const version of versions) version.onclick = () => switchTo(version);
  play.onclick = () => (audio.paused ? switchTo(chosen) : audio.pause());
  playhead.oninput = () => (audio.currentTime = playhead.valueAsNumber);
  file.ontoggle = () => (file.open ? (current = file) : audio.pause());
  audio.ontimeupdate = followPlayhead;
  audio.onpause = () => (play.textContent = "Play");
  audio.onplay = () => {
    play.textContent = "Pause";
    for (const other of document.querySelectorAll("audio")) if (other !== audio) other.pause();
  };
}

document.onkeydown = (event) => {
  if (!current?.open || event.ctrlKey || event.metaKey || event.altKey || !/^\d$/.test(event.key)) return;
  current.querySelectorAll(".versions button")[event.key]?.click();
};
