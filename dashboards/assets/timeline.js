// The timeline's gestures. What is drawn is stretched at once, and drawn again once the hand is still.
import { all, cancel, hereWith, holds, on, show } from "./loading.js";

const WIDTH = 1000;
const STILL_MS = 150;
const SHORTEST = 0.001;
const LEAST_DRAG_PIXELS = 4;

/** Seconds from the session's start. @typedef {{from: number, to: number}} Stretch */

/** What the wheel has asked for, until it is drawn. @type {Stretch | undefined} */
let wanted;
/** Where a drag began. @type {number | undefined} */
let anchor;
let waiting = 0;
holds.push(() => wanted !== undefined || anchor !== undefined);

/** @returns {Stretch & {end: number}} */
export function drawn() {
  const { from, to, end } = all("#plot")[0].dataset;
  return { from: Number(from), to: Number(to), end: Number(end) };
}

/** @param {number} seconds @returns {number} */
function xOf(seconds) {
  const { from, to } = drawn();
  return (WIDTH * (seconds - from)) / (to - from);
}

/** @param {number} clientX @returns {number} */
function secondsAt(clientX) {
  const [box, { from, to }] = [all("#plot")[0].getBoundingClientRect(), wanted ?? drawn()];
  return from + (to - from) * Math.min(Math.max((clientX - box.left) / box.width, 0), 1);
}

/** @param {number} seconds */
export function movePlayhead(seconds) {
  for (const name of ["x1", "x2"]) all("#playhead")[0].setAttribute(name, String(xOf(seconds)));
}

/** @param {Stretch} stretch */
function go({ from, to }) {
  show(hereWith({ from: from > 0 ? from.toFixed(6) : "", to: to < drawn().end ? to.toFixed(6) : "" }));
}

/** @param {WheelEvent} event */
function wheel(event) {
  event.preventDefault();
  cancel();
  const [plot, { end }, { from, to }, centre] = [all("#plot")[0], drawn(), wanted ?? drawn(), secondsAt(event.clientX)];
  const isSideways = event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY);
  const length = Math.min(Math.max((to - from) * (isSideways ? 1 : Math.exp(event.deltaY / 400)), SHORTEST), end);
  const shift = isSideways ? ((event.deltaX || event.deltaY) / plot.clientWidth) * length : 0;
  const start = Math.min(Math.max(centre - ((centre - from) * length) / (to - from) + shift, 0), end - length);
  const stretch = { from: start, to: start >= end - length ? end : start + length };
  wanted = stretch;
  plot.setAttribute(
    "viewBox",
    `${xOf(stretch.from)} 0 ${xOf(stretch.to) - xOf(stretch.from)} ${plot.getAttribute("viewBox")?.split(" ")[3]}`,
  );
  clearTimeout(waiting);
  waiting = setTimeout(() => go(stretch), STILL_MS);
}

on("pointerdown", "#plot", (plot, event) => {
  if (event.button !== 0) return;
  anchor = event.clientX;
  plot.setPointerCapture(event.pointerId);
});

on("pointermove", "#plot", (_, event) => {
  if (anchor === undefined) return;
  const [left, right] = [anchor, event.clientX].map((it) => xOf(secondsAt(it))).sort((a, b) => a - b);
  all("#brush")[0].setAttribute("x", String(left));
  all("#brush")[0].setAttribute("width", String(right - left));
});

on("pointerup", "#plot", (_, event) => {
  if (anchor === undefined) return;
  const [from, to] = [anchor, event.clientX].map(secondsAt).sort((a, b) => a - b);
  if (Math.abs(event.clientX - anchor) >= LEAST_DRAG_PIXELS) go({ from, to });
  else show(hereWith({ at: to.toFixed(6) }));
  anchor = undefined;
});

on("pointercancel", "#plot", () => {
  anchor = undefined;
});

/** @type {HTMLElement | undefined} */
let known;
document.addEventListener("settled", () => {
  if (known === all("#plot")[0]) return;
  [known] = all("#plot");
  wanted = undefined;
  // Only here, so that the rest of the page scrolls without waiting for a script.
  known?.addEventListener("wheel", wheel, { passive: false });
});
