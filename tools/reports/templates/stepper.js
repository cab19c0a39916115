"use strict";
// The controls of a page that steps through `frames`. The page's own script defines `draw`.
const byId = (id) => document.getElementById(id);
const frames = JSON.parse(byId("frames").textContent);
const cells = [...byId("array").tBodies[0].rows].map((row) => [...row.querySelectorAll(".cell")]);
const slider = byId("clock");
const PLAY_MILLISECONDS = 600;
let timer = null;

// Registers hold something in every cycle. What belongs to no row is drawn faint.
function paint(element, row) {
  element.classList.toggle("idle", row === null);
  element.style.setProperty("--row", row === null ? "" : `hsl(${(205 + row * 67) % 360} 75% 85%)`);
}

function show(wanted) {
  slider.value = wanted;
  const index = Number(slider.value);
  byId("cycle").textContent = frames[index].cycle;
  byId("events").textContent = draw(index).filter(Boolean).join(" ") || "Nothing enters or leaves.";
  if (index === frames.length - 1) pause();
}

function step(cycles) {
  show(Number(slider.value) + cycles);
}

function pause() {
  clearInterval(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function play() {
  if (slider.value === slider.max) show(0);
  timer = setInterval(() => step(1), PLAY_MILLISECONDS);
  byId("play").textContent = "Pause";
}

byId("back").onclick = () => step(-1);
byId("forward").onclick = () => step(1);
byId("play").onclick = () => (timer === null ? play() : pause());
slider.oninput = () => step(0);
document.onkeydown = (event) => {
  const cycles = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  if (cycles && event.target !== slider && !event.altKey) step(cycles);
};
