import { Answers } from "./answers.js";
import { Player } from "./player.js";

const SHORTEST_LOOP_SECONDS = 0.5;
const RETRY_MS = 2000;
const TAP_PIXELS = 8;
const [BAD_NAME, OTHER_TRIAL, OTHER_TEST] = [400, 409, 410];
const element = (id) => document.getElementById(id);
const all = (selector) => [...document.querySelectorAll(selector)];

// The name is in the address, so a reload carries on.
const name = new URLSearchParams(location.search).get("listener");
const answers = new Answers(name);
const player = new Player();
let shown; // What is on the desk, if anything: { place, phase, position }, and in training its own ratings.
let hasPractised = false;

const ratings = () => shown.ratings ?? answers.progress.ratings;

function show(section, problem = "") {
  if (section !== "trial") {
    shown = null;
    player.pause();
  }
  for (const other of all("section")) other.hidden = other.id !== section;
  element("problem").textContent = problem;
}

function fail(error) {
  show("failed", error.message);
}

async function start() {
  try {
    await answers.load();
  } catch (error) {
    return error.status === BAD_NAME ? show("welcome", error.message) : fail(error);
  }
  const { listener, isTrained, position, trials } = answers.progress;
  element("name").textContent = listener;
  element("resuming").textContent =
    isTrained || position ? `, carrying on with ${position} of ${trials} trials finished` : ", a new listener";
  element("who").hidden = false;
  await carryOn();
}

function carryOn() {
  const { isTrained, position, trials } = answers.progress;
  if (position === trials) return show("thanks");
  return isTrained ? begin("trials", position) : begin("training", 0);
}

async function begin(phase, position) {
  show("loading");
  const { place } = answers;
  const slots = [...Array(answers.progress.ratings.length + 1).keys()];
  try {
    await player.load(await Promise.all(slots.map((slot) => answers.audio(phase, position, slot))));
  } catch (error) {
    return fail(error);
  }
  if (place !== answers.place) return carryOn();
  const isTraining = phase === "training";
  shown = { place, phase, position, ratings: isTraining ? slots.slice(1).map(() => null) : null };

  for (const column of all(".version")) column.remove();
  element("desk").append(...slots.slice(1).map(versionColumn));
  all("#desk button").forEach((button, slot) => (button.onclick = () => select(slot)));
  element("from").max = element("to").max = element("playhead").max = player.duration;
  element("heading").textContent = `${isTraining ? "Training: excerpt" : "Trial"} ${position + 1} of ${answers.progress.trials}`;
  element("training").hidden = !isTraining;
  element("another").hidden = !isTraining || answers.progress.trials === 1;
  element("next").textContent = isTraining ? "Start the test" : "Next trial";
  element("status").textContent = "";
  element("status").classList.remove("problem");
  draw();
  show("trial");
  element("desk").focus({ preventScroll: true });
  scrollTo(0, 0);
  saveChanges();
}

function versionColumn(slot) {
  const column = element("version").content.cloneNode(true);
  const slider = column.querySelector("input");
  column.querySelector("button").textContent = slot;
  slider.ariaLabel = `Rating of version ${slot}`;
  const isMeant = watchTouches(slider);
  slider.oninput = () => isMeant() && setRating(slider.valueAsNumber);
  slider.onchange = slider.onclick = () => isMeant() && rate(slider.valueAsNumber); // A click may not move it.
  return column;
}

// A slider jumps to any finger that lands on it, even one that goes on to scroll. Only a tap or a drag along
// it is a rating, so this returns a function that says whether the slider's value is meant.
function watchTouches(slider) {
  let touch = null;
  const on = (type, listener) => slider.addEventListener(type, listener, { capture: true, passive: true });
  on("touchstart", ({ changedTouches: [finger] }) => (touch = { x: finger.clientX, y: finger.clientY }));
  on("touchmove", ({ changedTouches: [finger] }) => {
    if (!touch) return; // Another finger has ended it.
    const [sideways, upright] = [finger.clientX - touch.x, finger.clientY - touch.y].map(Math.abs);
    if (Math.max(sideways, upright) < TAP_PIXELS) return;
    touch.isMeant ??= (sideways > upright) === (slider.offsetWidth > slider.offsetHeight);
  });
  for (const type of ["touchend", "touchcancel"]) {
    on(type, () => {
      if (touch) touch.isMeant ??= type === "touchend";
      setTimeout(() => ((touch = null), shown && draw())); // After the slider's own last event.
    });
  }
  return () => !touch || touch.isMeant;
}

// What keeps the listener from going on, if anything.
function lacking() {
  const unrated = ratings().flatMap((rating, index) => (rating === null ? [index + 1] : []));
  if (unrated.length) return `Still to rate: ${unrated.join(", ")}.`;
  return ratings().includes(100) ? "" : "Give 100 to the version that sounds like the reference.";
}

function draw() {
  all("#desk button").forEach((button, slot) => (button.ariaPressed = slot === player.selected));
  all(".version").forEach((column, index) => {
    const [rating, slider] = [ratings()[index], column.querySelector("input")];
    column.querySelector("output").value = rating ?? "–";
    slider.value = rating ?? 50;
    slider.classList.toggle("unrated", rating === null);
    slider.disabled = index + 1 !== player.selected; // Nobody can rate one version while hearing another.
  });
  element("from").value = player.from;
  element("to").value = player.to;
  element("region").value = `${player.from.toFixed(1)}–${player.to.toFixed(1)} s`;
  element("loop").checked = player.loop;
  hasPractised ||= !lacking();
  element("lacking").textContent = shown.phase === "training" && hasPractised ? "" : lacking();
  element("next").disabled = Boolean(element("lacking").textContent);
}

function select(slot) {
  if (slot < 0 || slot > ratings().length) return;
  player.select(slot);
  draw();
}

function setRating(rating) {
  if (!shown || player.selected === 0) return;
  rating = Math.min(100, Math.max(0, rating));
  if (shown.phase === "training") shown.ratings[player.selected - 1] = rating;
  else answers.rate(player.selected, rating);
  draw();
}

function rate(rating) {
  setRating(rating);
  saveChanges();
}

function saveChanges() {
  if (shown?.phase === "trials" && answers.unsaved.length) send(() => answers.save(false));
}

async function send(request) {
  const status = element("status");
  if (!status.classList.contains("problem")) status.textContent = "Saving…";
  let error;
  await request()
    .catch((refusal) => (refusal.status === OTHER_TRIAL ? answers.load() : Promise.reject(refusal)))
    .catch((caught) => (error = caught));
  if (!shown) return;
  if (error?.status === OTHER_TEST) return fail(error);
  // This page has finished the trial, or another has.
  if (shown.place !== answers.place) {
    element("resuming").textContent = "";
    return carryOn();
  }
  const isSaved = !answers.unsaved.length;
  const advice = isSaved ? "Try again." : "Your ratings are kept in this browser, and will be sent again.";
  status.classList.toggle("problem", Boolean(error));
  status.textContent = error ? `${error.message} ${advice}` : isSaved ? "Saved" : "Saving…";
  draw();
}

function loopFrom(seconds) {
  player.setRegion(Math.max(0, Math.min(seconds, player.to - SHORTEST_LOOP_SECONDS)), player.to);
  draw();
}

function loopTo(seconds) {
  player.setRegion(player.from, Math.min(player.duration, Math.max(seconds, player.from + SHORTEST_LOOP_SECONDS)));
  draw();
}

// A focused control keeps its own keys. The shortcuts are a rating slider's own.
function belongsToControl({ target, key }) {
  if (target.matches("#transport input")) return key === " " || key.length > 1;
  return target.matches("button, a") && (key === " " || key === "Enter");
}

function onKey(event) {
  if (!shown || event.ctrlKey || event.metaKey || event.altKey || belongsToControl(event)) return;
  const slot = player.selected;
  const nudge = (sign) => rate((ratings()[slot - 1] ?? 50) + sign * (event.shiftKey ? 1 : 5));
  const switchTo = (other) => {
    element("desk").focus({ preventScroll: true });
    select(other);
  };
  const actions = {
    " ": () => element("play").click(),
    Enter: () => element("next").click(),
    ArrowLeft: () => switchTo(slot - 1),
    ArrowRight: () => switchTo(slot + 1),
    ArrowUp: () => nudge(1),
    ArrowDown: () => nudge(-1),
    End: () => rate(100),
    l: () => element("loop").click(),
    L: () => element("loop").click(),
    "[": () => loopFrom(player.position),
    "]": () => loopTo(player.position),
  };
  const action = /^\d$/.test(event.key) ? () => switchTo(Number(event.key)) : actions[event.key];
  if (!action) return;
  event.preventDefault();
  action();
}

function followPlayer() {
  if (!shown) return;
  element("playhead").value = player.position;
  element("play").textContent = player.playing ? "Pause" : "Play";
}

element("play").onclick = () => (player.playing ? player.pause() : player.play());
element("loop").onchange = (event) => player.setLoop(event.target.checked);
element("from").onchange = (event) => loopFrom(event.target.valueAsNumber);
element("to").onchange = (event) => loopTo(event.target.valueAsNumber);
element("another").onclick = () => begin("training", (shown.position + 1) % answers.progress.trials);
element("next").onclick = () => send(() => (shown.phase === "training" ? answers.endTraining() : answers.save(true)));
element("retry").onclick = () => location.reload();
document.onkeydown = onKey;
setInterval(followPlayer, 50);
setInterval(saveChanges, RETRY_MS);

if (name === null) show("welcome");
else start();
