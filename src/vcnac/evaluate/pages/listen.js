import { Player } from "./player.js";

const SHORTEST_LOOP_SECONDS = 0.5;
const element = (id) => document.getElementById(id);
const listener = new URLSearchParams(location.search).get("listener");

const player = new Player();
let trial; // { position, trials, ratings }, where ratings[0] belongs to slot 1: slot 0 is the open reference.
let saving = Promise.resolve();

async function request(path, options) {
  const response = await fetch(`${path}?${new URLSearchParams({ listener })}`, options).catch(() => {
    throw new Error("The server cannot be reached. Try again once it is back.");
  });
  if (!response.ok) throw new Error((await response.json()).error);
  return response;
}

function show(section) {
  for (const other of document.querySelectorAll("section")) other.hidden = other.id !== section;
}

function complain(error) {
  element("problem").textContent = error.message;
}

async function begin(progress) {
  player.pause();
  if (!progress.ratings) return show("thanks");
  show(null);
  const slots = [...Array(progress.ratings.length + 1).keys()];
  const audio = (slot) => request(`trials/${progress.position}/audio/${slot}`).then((reply) => reply.arrayBuffer());
  await player.load(await Promise.all(slots.map(audio)));
  trial = progress;

  document.querySelectorAll(".version").forEach((column) => column.remove());
  for (const slot of slots.slice(1)) {
    const column = element("version").content.cloneNode(true);
    const slider = column.querySelector("input");
    column.querySelector("button").textContent = slot;
    slider.ariaLabel = `Rating of version ${slot}`;
    slider.oninput = () => setRating(slot, slider.valueAsNumber);
    slider.onchange = slider.onclick = () => rate(slot, slider.valueAsNumber); // A click may not move it.
    element("desk").append(column);
  }
  document.querySelectorAll("#desk button").forEach((button, slot) => (button.onclick = () => select(slot)));
  element("from").max = element("to").max = element("playhead").max = player.duration;
  element("heading").textContent = `Trial ${trial.position + 1} of ${trial.trials}`;
  element("status").textContent = "";
  draw();
  show("trial");
}

function draw() {
  document.querySelectorAll("#desk button").forEach((button, slot) => (button.ariaPressed = slot === player.selected));
  document.querySelectorAll(".version").forEach((column, index) => {
    const [rating, slider] = [trial.ratings[index], column.querySelector("input")];
    column.querySelector("output").value = rating ?? "–";
    slider.value = rating ?? 50;
    slider.classList.toggle("unrated", rating === null);
    slider.disabled = index + 1 !== player.selected; // Nobody can rate one version while hearing another.
  });
  element("from").value = player.from;
  element("to").value = player.to;
  element("region").value = `${player.from.toFixed(1)}–${player.to.toFixed(1)} s`;
  element("loop").checked = player.loop;
  element("next").disabled = trial.ratings.includes(null) || !trial.ratings.includes(100);
}

function select(slot) {
  if (slot < 0 || slot > trial.ratings.length) return;
  player.select(slot);
  draw();
}

function setRating(slot, rating) {
  trial.ratings[slot - 1] = Math.min(100, Math.max(0, rating));
  draw();
}

function rate(slot, rating) {
  if (slot === 0) return;
  setRating(slot, rating);
  save(false);
}

// One request at a time, so that an older answer never lands on top of a newer one.
function save(final) {
  const answered = trial;
  const body = JSON.stringify({ ratings: trial.ratings, final });
  const options = { method: "PUT", headers: { "Content-Type": "application/json" }, body, keepalive: true };
  element("status").textContent = "Saving…";
  const mine = (saving = saving.then(async () => {
    if (answered.isFinished) return;
    try {
      const progress = await (await request(`trials/${answered.position}`, options)).json();
      element("problem").textContent = "";
      answered.isFinished = final;
      if (final) await begin(progress);
      else if (saving === mine) element("status").textContent = "Saved";
    } catch (error) {
      element("status").textContent = "Not saved";
      complain(error);
    }
  }));
}

function loopFrom(seconds) {
  player.setRegion(Math.max(0, Math.min(seconds, player.to - SHORTEST_LOOP_SECONDS)), player.to);
  draw();
}

function loopTo(seconds) {
  player.setRegion(player.from, Math.min(player.duration, Math.max(seconds, player.from + SHORTEST_LOOP_SECONDS)));
  draw();
}

function onKey(event) {
  if (element("trial").hidden || event.ctrlKey || event.metaKey || event.altKey) return;
  const slot = player.selected;
  const nudge = (sign) => rate(slot, (trial.ratings[slot - 1] ?? 50) + sign * (event.shiftKey ? 1 : 5));
  const actions = {
    " ": () => element("play").click(),
    Enter: () => element("next").click(),
    ArrowLeft: () => select(slot - 1),
    ArrowRight: () => select(slot + 1),
    ArrowUp: () => nudge(1),
    ArrowDown: () => nudge(-1),
    End: () => rate(slot, 100),
    l: () => element("loop").click(),
    L: () => element("loop").click(),
    "[": () => loopFrom(player.position),
    "]": () => loopTo(player.position),
  };
  const action = /^\d$/.test(event.key) ? () => select(Number(event.key)) : actions[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

function followPlayer() {
  if (!trial) return;
  element("playhead").value = player.position;
  element("play").textContent = player.playing ? "Pause" : "Play";
}

element("play").onclick = () => (player.playing ? player.pause() : player.play());
element("loop").onchange = (event) => player.setLoop(event.target.checked);
element("from").onchange = (event) => loopFrom(event.target.valueAsNumber);
element("to").onchange = (event) => loopTo(event.target.valueAsNumber);
element("next").onclick = () => save(true);
document.onkeydown = onKey;
setInterval(followPlayer, 50);

// The name is in the address, so a reload carries on.
if (listener) request("progress").then((response) => response.json()).then(begin).catch(complain);
else show("welcome");
