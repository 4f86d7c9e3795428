// Every page works without these scripts, but for the player, completion and the timeline's gestures.
import "./editor.js";
import "./keys.js";
import { on, settle } from "./loading.js";
import "./player.js";
import "./timeline.js";
import "./times.js";

const BUSY_FOR_A_DOWNLOAD_MS = 1500;

on("click", "#theme", () => {
  const root = document.documentElement;
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("theme", root.dataset.theme);
});

on("submit", "form", (form, event) => {
  const button = event.submitter ?? form.querySelector("button");
  const done = () => button?.removeAttribute("aria-busy");
  button?.setAttribute("aria-busy", "true");
  addEventListener("pageshow", done, { once: true });
  // A download leaves the page as it is.
  if (button?.closest("[data-download]")) setTimeout(done, BUSY_FOR_A_DOWNLOAD_MS);
});

settle();
