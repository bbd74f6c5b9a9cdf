// The system's media keys, lock screen and notification.

import { wavHeader } from "../wav.js";

const SILENT_RATE = 8000;
const SILENT_SAMPLES = 10 * SILENT_RATE;

// Browsers give those controls only to a media element, so a silent one plays along.
const silence = new Blob(
  [wavHeader({ channels: ["FC"] }, SILENT_SAMPLES, SILENT_RATE), new Float32Array(SILENT_SAMPLES)],
  { type: "audio/wav" },
);
const standIn = Object.assign(new Audio(URL.createObjectURL(silence)), { loop: true });
const session = navigator.mediaSession;
let owner;

/** The player that began to play last has the controls. */
export function showInSystem(player, description, coverUrl, actions) {
  if (!session || (player.paused && owner?.player !== player)) return;
  if (owner?.description !== description) {
    const { title, artist, album } = description;
    session.metadata = new MediaMetadata({
      title,
      artist,
      album,
      artwork: coverUrl ? [{ src: coverUrl }] : [],
    });
    for (const [action, handler] of Object.entries(actions)) session.setActionHandler(action, handler);
    owner = { player, description };
  }
  session.playbackState = player.paused ? "paused" : "playing";
  session.setPositionState({ duration: player.duration, position: player.currentTime });
  if (player.paused) standIn.pause();
  else standIn.play().catch(() => {}); // If the browser refuses, only those controls are lost.
}

export function removeFromSystem(player) {
  if (owner?.player !== player) return;
  standIn.pause();
  [owner, session.metadata, session.playbackState] = [undefined, null, "none"];
}
