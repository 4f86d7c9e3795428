// Puts parts of other pages into this one. The server makes and escapes all markup; none is built here.

/** @type {AbortController | undefined} */
let underway;
/** While any of these says so, the page does not update itself. @type {(() => boolean)[]} */
export const holds = [];

/**
 * Listens on the document, since elements are replaced.
 * @template {keyof DocumentEventMap} Name
 * @param {Name} name
 * @param {string} selector
 * @param {(element: HTMLElement, event: DocumentEventMap[Name]) => void} handle
 */
export function on(name, selector, handle) {
  /** @param {DocumentEventMap[Name]} event */
  const listener = (event) => {
    const element = event.target instanceof Element ? event.target.closest(selector) : null;
    if (element) handle(/** @type {HTMLElement} */ (element), event);
  };
  document.addEventListener(name, listener);
}

/** @param {string} selector @param {ParentNode} within @returns {HTMLElement[]} */
export function all(selector, within = document) {
  return [...within.querySelectorAll(selector)].map((it) => /** @type {HTMLElement} */ (it));
}

/** @param {string} selector @returns {HTMLInputElement | undefined} */
export function field(selector) {
  return /** @type {HTMLInputElement | undefined} */ (all(selector)[0]);
}

/** @param {unknown} error */
export function complain(error) {
  if (error instanceof DOMException && error.name === "AbortError") return;
  const words = error instanceof TypeError ? "The server does not answer" : error instanceof Error ? error.message : "";
  for (const place of all("#trouble")) place.textContent = words && `${words}. What you see may be out of date; reload to try again.`;
}

/** @param {string | URL} url @param {AbortSignal} [signal] @returns {Promise<Document>} */
export async function fetchPage(url, signal) {
  const response = await fetch(url, { signal });
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (page.querySelector(".sign-in")) throw new Error("Your sign-in has ended");
  if (!response.ok) throw new Error(page.querySelector(".problem pre")?.textContent ?? response.statusText);
  return page;
}

/** This page's address, with these fields changed. @param {Record<string, string>} changes @returns {URL} */
export function hereWith(changes) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries({ after: "", ...changes })) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url;
}

export function cancel() {
  underway?.abort();
}

/** Shows another state of this page. @param {string | URL} url @param {boolean} isNew Whether it goes into the history. */
export async function show(url, isNew = true) {
  cancel();
  const own = new AbortController();
  underway = own;
  if (isNew) all("main")[0].ariaBusy = "true";
  try {
    const page = await fetchPage(url, own.signal);
    const focused = document.activeElement?.id;
    const unfolded = isNew ? [] : all("#view details").map((it) => it.hasAttribute("open"));
    for (const [place, it] of all("#view details", page).entries()) it.toggleAttribute("open", unfolded[place] ?? false);
    const scrolled = isNew ? [] : all("#view .scroll").map((it) => it.scrollLeft);
    // What the viewer has set stays.
    for (const control of all("#view .inline [name]")) all(`#view [name=${control.getAttribute("name")}]`, page)[0]?.replaceWith(control);
    for (const id of ["#heading", "#view"]) all(id)[0]?.replaceWith(...all(id, page));
    for (const [place, left] of scrolled.entries()) all("#view .scroll")[place]?.scrollTo({ left });
    if (isNew) history.pushState(null, "", url);
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    complain(null);
    settle();
  } catch (error) {
    complain(error);
  }
  if (underway === own) {
    underway = undefined;
    all("main")[0].ariaBusy = null;
  }
}

/** @param {HTMLElement} place */
async function fill(place) {
  const url = place.dataset.load ?? "";
  delete place.dataset.load;
  try {
    place.replaceChildren(...all("#content > *", await fetchPage(url)));
    for (const it of all(".scroll:has(.graph)", place)) it.scrollLeft = (it.scrollWidth - it.clientWidth) / 2;
    settle();
  } catch (error) {
    const words = document.createElement("p");
    words.className = "refusal";
    words.textContent = `This did not load: ${error instanceof Error ? error.message : error}. Reload to try again.`;
    place.replaceChildren(words);
  }
}

/** @param {Element} link */
async function extend(link) {
  ends.unobserve(link);
  try {
    const page = await fetchPage(link.getAttribute("href") ?? "");
    if (!link.isConnected) return;
    all("[data-list]")[0].append(...all("[data-list] > *", page));
    link.replaceWith(...all("[data-more]", page));
    settle();
  } catch (error) {
    complain(error);
  }
}

const ends = new IntersectionObserver(
  (seen) => {
    for (const it of seen) if (it.isIntersecting) extend(it.target);
  },
  { rootMargin: "1500px" },
);

let isPaused = false;
let refreshing = 0;

function refresh() {
  const isInUse =
    all("#heading [open], #view :is(input, select):focus, :is(#view, #heading) :focus-visible:not([id])").length > 0 ||
    !getSelection()?.isCollapsed ||
    // A longer list than a page has would be cut back.
    all("[data-list] > *").length > 250;
  if (isPaused || isInUse || underway || document.hidden || holds.some((it) => it())) schedule();
  else show(location.href, false).then(schedule);
}

function schedule() {
  clearTimeout(refreshing);
  const seconds = Number(all("#view")[0]?.dataset.refresh);
  if (seconds) refreshing = setTimeout(refresh, 1000 * seconds);
}

/** Takes up whatever has come into the page. */
export function settle() {
  for (const place of all("[data-load]")) fill(place);
  ends.disconnect();
  for (const link of all("a[data-more]")) ends.observe(link);
  for (const button of all("#pause")) button.ariaPressed = String(isPaused);
  document.dispatchEvent(new Event("settled"));
  schedule();
}

on("click", "#pause", () => {
  isPaused = !isPaused;
  settle();
});

on("click", "a[data-swap]", (link, event) => {
  if (event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  show(link.getAttribute("href") ?? "");
});

addEventListener("popstate", () => {
  if (all("#view").length > 0) show(location.href, false);
});
