// Completion for the SQL editor, from the schema beside it.
import { all, field, on } from "./loading.js";

const KEYWORDS =
  "select from where group having order limit distinct count between union join using coalesce contains starts_with date_trunc interval".split(
    " ",
  );
const OFFERED = 8;

/** The word before the caret. @param {HTMLInputElement} editor @returns {string} */
function begun(editor) {
  const before = editor.value.slice(0, editor.selectionStart ?? 0);
  const isQuoted = before.replace(/--.*/g, "").split("'").length % 2 === 0;
  return isQuoted ? "" : (/\w*$/.exec(before.slice(-64))?.[0] ?? "");
}

/** After `from` only tables; else the columns of those that the query names come first. @param {HTMLInputElement} editor @returns {string[]} */
function candidates(editor) {
  const [sql, word] = [editor.value.toLowerCase(), begun(editor).toLowerCase()];
  const [tables, words] = [all("[data-table]"), new Set(sql.split(/\W+/))];
  const named = tables.filter((it) => words.has(it.dataset.table ?? ""));
  const columns = named.flatMap((it) => all("[data-word]", it)).map((it) => it.dataset.word);
  const wantsTable = /\b(from|join)\s+\w*$/.test(sql.slice(0, editor.selectionStart ?? 0));
  const others = [...columns, ...KEYWORDS, ...all("[data-word]").map((it) => it.dataset.word)];
  const known = new Set((wantsTable ? tables.map((it) => it.dataset.table) : others).map(String));
  return word && !known.has(word) ? [...known].filter((it) => it.startsWith(word)).slice(0, OFFERED) : [];
}

/** @param {number} place */
function highlight(place) {
  const options = all("#completions li");
  const chosen = options.at(place % options.length);
  for (const it of options) it.ariaSelected = String(it === chosen);
  if (chosen) all("#sql")[0].setAttribute("aria-activedescendant", chosen.id);
  else all("#sql")[0].removeAttribute("aria-activedescendant");
}

/** @param {string[]} words */
function offer(words) {
  const option = (/** @type {string} */ word) =>
    Object.assign(document.createElement("li"), { id: `complete-${word}`, role: "option", textContent: word });
  const [list] = all("#completions");
  list.replaceChildren(...words.map(option));
  list.hidden = words.length === 0;
  highlight(0);
}

/** @param {HTMLElement} option */
function accept(option) {
  const editor = field("#sql");
  if (!editor) return;
  const end = editor.selectionStart ?? 0;
  editor.setRangeText(option.textContent ?? "", end - begun(editor).length, end, "end");
  editor.focus();
  offer([]);
}

on("input", "#sql", (editor) => offer(candidates(/** @type {HTMLInputElement} */ (editor))));
on("click", "#sql", () => offer([]));
on("click", "#completions li", accept);

on("keydown", "#sql", (editor, event) => {
  const options = all("#completions li");
  const place = options.findIndex((it) => it.ariaSelected === "true");
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) editor.closest("form")?.requestSubmit();
  else if (place < 0) return;
  else if (event.key === "Tab" && !event.shiftKey) accept(options[place]);
  else if (event.key === "ArrowDown" || event.key === "ArrowUp") highlight(place + (event.key === "ArrowDown" ? 1 : -1));
  else if (event.key === "Escape") offer([]);
  else {
    if (event.key.length > 1 && event.key !== "Shift") offer([]);
    return;
  }
  event.preventDefault();
});

// These forms take along what the editor has now, whether or not it has been run.
on("submit", "aside form", (form) => {
  for (const it of all("[name=sql]", form)) it.setAttribute("value", field("#sql")?.value ?? "");
});
