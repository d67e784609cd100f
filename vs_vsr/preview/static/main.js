// Connects the page's controls, the viewport and the loader.

import { fetchJson } from "./api.js";
import { Loader } from "./loader.js";
import { Panel } from "./panel.js";
import { Viewport, clamp } from "./viewport.js";

const WIPE_STEP = 0.05;
const PAN_STEP = 0.125; // of the canvas

const getElement = (id) => document.getElementById(id);
const description = await fetchJson("description");
const { frameCount, rate, passes } = description;
let frame = Math.floor(frameCount / 2);
let isLooping = false;

const loader = new Loader(passes, showState);
const panels = ["left", "right"].map((id) => new Panel(getElement(id), description, requestImages));
const viewport = new Viewport(getElement("view"), description, requestImages, showState);

function requestImages() {
  const count = isLooping ? Math.min(description.loopLength, frameCount) : 1;
  loader.request({
    first: Math.min(frame, frameCount - count),
    count,
    region: viewport.getRegion(),
    reduction: clamp(Math.floor(1 / Math.max(...viewport.scales)), 1, 256),
    variants: panels.map((panel) => panel.getVariant()),
  });
}

function formatStatus() {
  const layers = loader.layers.filter((layer) => layer.variant);
  const error = loader.sources.error ?? layers.find((layer) => layer.error)?.error;
  const pass = passes[Math.min(...layers.map((layer) => layer.passCount)) - 1];
  if (error) return error;
  if (!pass) return "Rendering…";
  if (pass.context === null) return "Final: warmed up as in a render";
  return `Draft with a warm-up of ${pass.context} frames; refining…`;
}

function formatTime(seconds) {
  return `${Math.floor(seconds / 60)}:${(seconds % 60).toFixed(2).padStart(5, "0")}`;
}

// Assigning equal text would make a screen reader repeat it.
function setText(id, text) {
  if (getElement(id).textContent !== text) getElement(id).textContent = text;
}

function drawFrame() {
  const { first, count } = loader.job;
  const offset = loader.hasSources ? Math.floor((performance.now() / 1000) * rate) % count : 0;
  const results = loader.layers.map((layer) => layer.images?.[offset]);
  viewport.draw(loader.sources.images[offset]?.bitmap, results);
  setText("time", formatTime((first + offset) / rate));
}

function playLoop() {
  if (isLooping) drawFrame();
  requestAnimationFrame(playLoop);
}

function showState() {
  drawFrame();
  setText("status", formatStatus());
  setText("zoom", `${Math.round(viewport.zoom * 100)}%`);
  getElement("wipe").value = viewport.wipe * 100;
  panels.forEach((panel, side) => {
    const { variant, images, error } = loader.layers[side];
    const label = variant && !images ? `Source (waiting for ${panel.formatLabel()})` : panel.formatLabel();
    setText(`${panel.form.id}-label`, error && !images ? "Source" : label);
    if (images) panel.showControls(images[0].controls);
    if (error) panel.showError(error);
  });
}

function setFrame(index) {
  frame = clamp(Math.round(index) || 0, 0, frameCount - 1);
  getElement("scrubber").value = getElement("frame").value = frame;
  requestImages();
}

function toggleLoop() {
  isLooping = !isLooping;
  getElement("loop").ariaPressed = String(isLooping);
  requestImages();
}

const buttonActions = {
  loop: toggleLoop,
  "zoom-in": () => viewport.setZoom(viewport.zoom * 2),
  "zoom-out": () => viewport.setZoom(viewport.zoom / 2),
  "zoom-fit": () => viewport.setZoom(viewport.fittingZoom),
  "zoom-actual": () => viewport.setZoom(1),
};
const shortcuts = {
  ",": () => setFrame(frame - 1),
  ".": () => setFrame(frame + 1),
  "[": () => viewport.setWipe(viewport.wipe - WIPE_STEP),
  "]": () => viewport.setWipe(viewport.wipe + WIPE_STEP),
  "+": buttonActions["zoom-in"],
  "=": buttonActions["zoom-in"],
  "-": buttonActions["zoom-out"],
  0: buttonActions["zoom-fit"],
  1: buttonActions["zoom-actual"],
  l: toggleLoop,
};
const panDirections = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function handleKey(event) {
  // Windows reports AltGr, which some layouts need for the brackets, as Ctrl and Alt.
  const isBrowserShortcut = event.metaKey || (event.ctrlKey && !event.altKey);
  if (isBrowserShortcut || event.target.matches("select, input[type=number]")) return;
  const direction = event.target === viewport.canvas && panDirections[event.key];
  const shortcut = shortcuts[event.key.toLowerCase()];
  if (direction) {
    viewport.pan(...direction.map((sign, axis) => sign * PAN_STEP * viewport.canvasSize[axis]));
  }
  shortcut?.();
  if (direction || shortcut) event.preventDefault();
}

document.title = `${description.name} – vs-vsr preview`;
setText("name", description.name);
const sizes = [description.sourceSize, description.outputSize].map((size) => size.join("×"));
setText("messages", [`${sizes.join(" to ")}.`, ...description.messages].join(" "));
getElement("scrubber").max = getElement("frame").max = frameCount - 1;
getElement("scrubber").addEventListener("input", (event) => setFrame(event.target.valueAsNumber));
getElement("frame").addEventListener("change", (event) => setFrame(event.target.valueAsNumber));
getElement("wipe").addEventListener("input", (event) => viewport.setWipe(event.target.value / 100));
for (const [id, action] of Object.entries(buttonActions)) {
  getElement(id).addEventListener("click", action);
}
document.addEventListener("keydown", handleKey);
viewport.resizeCanvas();
setFrame(frame);
viewport.canvas.focus();
playLoop();
