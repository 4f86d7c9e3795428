// Plays the screens that the server has drawn, and moves the timeline's playhead with them.
import { all, complain, fetchPage, field, hereWith, holds, on, show } from "./loading.js";
import { drawn, movePlayhead } from "./timeline.js";

const LONGEST_WAIT = 1;
const FEW_FRAMES = 30;

class Playing {
  /** @param {HTMLElement} player @param {number} at */
  constructor(player, at) {
    this.player = player;
    this.at = at;
    this.fetchedUntil = at;
    /** @type {HTMLElement[]} */
    this.frames = [];
    this.hasMore = true;
    /** @type {Promise<void> | undefined} */
    this.fetching = undefined;
  }

  fetchMore() {
    const url = hereWith({ at: this.fetchedUntil.toFixed(6), speed: field("[name=speed]")?.value ?? "" });
    url.pathname = this.player.dataset.frames ?? "";
    this.fetching ??= fetchPage(url).then((page) => {
      this.frames.push(...all("#frames pre", page));
      this.fetchedUntil = Number(this.frames.at(-1)?.dataset.at ?? this.fetchedUntil);
      this.hasMore = all("#frames[data-more]", page).length > 0;
      this.fetching = undefined;
    });
    return this.fetching;
  }

  /** @returns {number} */
  nextChange() {
    return Number(this.frames[0]?.dataset.at ?? (this.hasMore ? this.at : drawn().to));
  }

  /** @param {number} at */
  goTo(at) {
    this.at = Math.min(at, drawn().to);
    const due = this.frames.splice(0, this.frames.findLastIndex((it) => Number(it.dataset.at) <= this.at) + 1).at(-1);
    if (due) all("#screen")[0].replaceChildren(...due.childNodes);
    movePlayhead(this.at);
    all("#position")[0].textContent = `${this.at.toFixed(1)} s`;
    const slider = field("#seek");
    if (slider) slider.value = String(this.at);
  }
}

/** @type {Playing | undefined} */
let playing;
let isRunning = false;
holds.push(() => isRunning);

/** From the start again, if it is at the end. @returns {Promise<Playing>} */
async function ready() {
  const at = playing?.player.isConnected ? playing.at : Number(all("#player")[0].dataset.at);
  if (at >= drawn().to || at < drawn().from) await show(hereWith({ at: drawn().from.toFixed(6) }));
  const [player] = all("#player");
  if (playing?.player !== player) playing = new Playing(player, Number(player.dataset.at));
  const own = playing;
  if (own.frames.length === 0 && own.hasMore) await own.fetchMore();
  return own;
}

/** The address then names this moment, and so do the links to the other tabs. @param {Playing} own */
function stop(own) {
  isRunning = false;
  if (!own.player.isConnected) return;
  all("#play")[0].textContent = "Play";
  history.replaceState(null, "", hereWith({ at: own.at.toFixed(6) }));
  for (const link of all("a[data-swap]")) {
    const url = new URL(link.getAttribute("href") ?? "", location.href);
    url.searchParams.set("at", own.at.toFixed(6));
    link.setAttribute("href", url.pathname + url.search);
  }
}

async function play() {
  isRunning = true;
  const own = await ready();
  all("#play")[0].textContent = "Pause";
  try {
    let last = performance.now();
    while (isRunning && own.player.isConnected && own.at < drawn().to) {
      const now = await new Promise(requestAnimationFrame);
      const speed = Number(field("[name=speed]")?.value);
      const least = field("[name=skip]")?.checked ? own.nextChange() - LONGEST_WAIT * speed : 0;
      if (own.player.isConnected) own.goTo(Math.max(own.at + (Math.max(now - last, 0) / 1000) * speed, least));
      if (own.hasMore && own.frames.length === 0) await own.fetchMore();
      else if (own.hasMore && own.frames.length < FEW_FRAMES) own.fetchMore().catch(complain);
      last = now;
    }
  } finally {
    stop(own);
  }
}

on("click", "#play", () => {
  if (isRunning) isRunning = false;
  else {
    play().catch((error) => {
      isRunning = false;
      complain(error);
    });
  }
});

on("click", "#step", () => {
  ready().then((own) => {
    own.goTo(own.nextChange());
    stop(own);
  }, complain);
});

on("input", "#seek", () => {
  isRunning = false;
  movePlayhead(Number(field("#seek")?.value));
});

on("change", "#seek", () => show(hereWith({ at: Number(field("#seek")?.value).toFixed(6) })));
