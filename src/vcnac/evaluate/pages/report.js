// An <audio> element and not Web Audio, because a page opened from disk may not fetch files.
for (const file of document.querySelectorAll(".file")) {
  const audio = file.querySelector("audio");
  const buttons = [...file.querySelectorAll("button")];

  function switchTo(button) {
    const position = audio.currentTime;
    audio.src = button.dataset.audio;
    audio.currentTime = position;
    audio.play().catch(() => {}); // A quick second switch cancels the first.
    for (const other of buttons) other.ariaPressed = other === button;
  }

  function followPlayhead() {
    if (audio.duration) file.style.setProperty("--position", `${(100 * audio.currentTime) / audio.duration}%`);
  }

  for (const button of buttons) button.onclick = () => switchTo(button);
  file.onkeydown = (event) => /^\d$/.test(event.key) && buttons[event.key]?.click();
  file.ontoggle = () => file.open || audio.pause();
  audio.ontimeupdate = followPlayhead;
  audio.onplay = () => document.querySelectorAll("audio").forEach((other) => other === audio || other.pause());
}
