// A key does what a click on the element with its `data-key` would. j and k move through any list.
import { all, field, on } from "./loading.js";

/** @returns {HTMLElement | undefined} */
function chosenRow() {
  return all("[data-row]:focus-within")[0] ?? all("[data-row]:has(:checked)")[0];
}

/** @param {HTMLElement | undefined} row */
function choose(row) {
  if (!row) return;
  const [radio] = all("[type=radio]", row);
  radio?.click();
  (radio ?? all("a", row)[0])?.focus();
}

/** @param {string} key @returns {boolean} Whether it meant anything. */
function press(key) {
  const [rows, row] = [all("[data-row]"), chosenRow()];
  const target = all("[data-key]").find((it) => it.dataset.key === key);
  const decision = field("[name=as]");
  // The form sends the checked row, which must be the one that the focus has been taken to.
  if (row && target?.closest(".docked")) all("[type=radio]", row)[0]?.click();
  if (key === "j" || key === "k") choose(rows[row ? rows.indexOf(row) + (key === "j" ? 1 : -1) : 0]);
  else if (row && (key === "o" || (key === "Enter" && document.activeElement?.matches("[type=radio]")))) all("a", row)[0]?.click();
  else if (decision && target?.dataset.decides) {
    decision.value = target.dataset.decides;
    field(".triage [name=reason]")?.focus();
  } else if (target?.matches("input")) target.focus();
  else if (target) target.click();
  else return false;
  return true;
}

on("keydown", "html", (_, event) => {
  const typedIn = all("textarea:focus, select:focus, input:focus:not([type=radio], [type=range], [type=checkbox])")[0];
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape") {
    typedIn?.blur();
    for (const menu of all(".menu[open]")) menu.removeAttribute("open");
  } else if (event.key === "Enter" && typedIn?.dataset.submit) {
    event.preventDefault();
    document.getElementById(typedIn.dataset.submit)?.click();
  } else if (!typedIn && press(event.key)) event.preventDefault();
});

on("click", ".queue [data-row]", (row, event) => {
  if (event.target instanceof Element && !event.target.closest("a, input") && getSelection()?.isCollapsed) choose(row);
});

on("click", "html", (_, event) => {
  for (const menu of all(".menu[open]")) menu.toggleAttribute("open", event.composedPath().includes(menu));
});

// After a decision the queue comes back at the same incident, or at the one that has taken its place.
on("submit", "form:has(.queue)", () => {
  const place = all("[data-row]").findIndex((it) => it.matches(":has(:checked)"));
  sessionStorage.setItem("place", String(place));
});

const place = sessionStorage.getItem("place");
sessionStorage.removeItem("place");
const queue = all(".queue [data-row]");
if (place) choose(queue[Math.min(Number(place), queue.length - 1)]);
