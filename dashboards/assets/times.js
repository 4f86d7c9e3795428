// The server writes UTC. This turns each time, and each mention of the zone, local and back.
import { all, on } from "./loading.js";

const isLocal = () => localStorage.getItem("zone") === "local";

/** @param {Date} date @param {string} pattern @returns {string} */
function format(date, pattern) {
  const iso = new Date(date.getTime() - (isLocal() ? date.getTimezoneOffset() * 60_000 : 0)).toISOString();
  /** @type {Record<string, [number, number]>} */
  const parts = { "%F": [0, 10], "%m": [5, 7], "%d": [8, 10], "%T": [11, 19], "%R": [11, 16], "%.3f": [19, 23] };
  return pattern.replace(/%(\.3f|.)/g, (code) => iso.slice(...parts[code]));
}

/** A heading can cover times on both sides of a change of the clocks, so it has no offset. @param {HTMLElement} label */
function zoneOf(label) {
  if (!isLocal()) return "UTC";
  const time = label.parentElement?.querySelector(":scope > time")?.getAttribute("datetime");
  if (!time) return "local";
  const parts = new Intl.DateTimeFormat("en", { timeZoneName: "shortOffset" }).formatToParts(new Date(time));
  return (parts.at(-1)?.value ?? "local").replace("GMT", "UTC");
}

function convert() {
  const zone = isLocal() ? "local" : "utc";
  for (const it of all("[data-time], .zone").filter((it) => (it.dataset.zone ?? "utc") !== zone)) {
    it.textContent = it.dataset.time ? format(new Date(it.dataset.time), it.dataset.pattern ?? "") : zoneOf(it);
    it.dataset.zone = zone;
  }
  for (const button of all("#zone")) button.textContent = isLocal() ? "Local time" : "UTC";
}

on("click", "#zone", () => {
  localStorage.setItem("zone", isLocal() ? "utc" : "local");
  convert();
});

document.addEventListener("settled", convert);
