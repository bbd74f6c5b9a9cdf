// The stand-alone page: a file that is dropped, chosen or named in the address goes to the player.

const [player, chooser] = ["vcn-player", "input"].map((name) => document.querySelector(name));

async function open(source) {
  player.hidden = false;
  document.title = "VCNAC player";
  await customElements.whenDefined("vcn-player");
  player.open(source);
}

function openOwn(file) {
  if (!file) return;
  history.replaceState(null, "", location.pathname);
  document.activeElement.blur(); // The space bar is now the player's.
  open(file);
}

document.querySelector("button").onclick = () => chooser.click();
chooser.onchange = () => {
  openOwn(chooser.files[0]);
  chooser.value = "";
};
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dropping");
};
document.ondragleave = () => document.body.classList.remove("dropping");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dropping");
  openOwn(event.dataTransfer.files[0]);
};
document.onkeydown = (event) => player.handleKey?.(event);
player.addEventListener("loadedmetadata", ({ detail }) => (document.title = `${detail.title} · VCNAC`));

const address = new URLSearchParams(location.search).get("src");
if (address) open(address);
