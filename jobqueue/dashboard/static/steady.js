// Makes sure that a click, tap or key lands on what the operator saw.
//
// 1. A list marked `data-still` keeps its rows in place while it is in use, and announces new ones.
//    The attribute's value is the noun for a row. A finger gives no warning of its approach, so
//    on a touch screen a list with buttons is always in use.
// 2. A control that takes the place of another ignores clicks for a moment. This also catches the
//    second half of a double click.
// 3. Ticks are remembered by id. Left to itself, a browser restores them by position after Back.

import { morph } from "./morph.js";

const SETTLE = 700; // milliseconds: a slow double click, or the time needed to notice a change
const CONTROLS = "form[method=post] button, [data-confirm], [data-confirm] button, td [type=checkbox]";

const all = (selector, within = document) => [...within.querySelectorAll(selector)];
let usesTouch = matchMedia("(hover: none)").matches;

function isInUse(part) {
  if (usesTouch && part.querySelector(CONTROLS)) return true;
  return part.matches(":hover, :has(:focus-visible, td :checked)");
}

// Brings the parts up to date, and returns the announcement of what was held back, if anything.
// `mode` is "hold"; "prune", which also removes the rows that are gone; or "release".
export function update(pairs, mode) {
  let news = "";

  function keepsRows(old, fresh) {
    const part = old.matches("tbody, ol") && old.closest("[data-still]");
    if (mode === "release" || !part || !old.firstElementChild?.id || !isInUse(part)) return false;
    const rows = [...old.children];
    const freshRows = new Map([...fresh.children].map((row) => [row.id, row]));
    const staying = rows.filter((row) => freshRows.has(row.id));
    if (mode === "prune" && !staying.length) return false;
    const known = new Set(rows.map((row) => row.id));
    const ids = [...freshRows.keys()];
    const arrived = staying.length ? ids.findIndex((id) => known.has(id)) : ids.length;
    // New rows push the last ones onto the next page, which is not the same as gone.
    const lastStaying = arrived ? rows.indexOf(staying.findLast((row) => !row.matches(":has(:checked)"))) : rows.length;
    rows.forEach((row, index) => {
      if (freshRows.has(row.id)) morph(row, freshRows.get(row.id), keepsRows);
      else if (mode === "prune") row.remove();
      else if (index < lastStaying) row.classList.add("gone");
    });
    const noun = !old.closest(".causes") && part.dataset.still;
    const count = staying.length ? arrived : `${arrived}+`;
    if (arrived && noun) news = `${count} new ${noun}${count === 1 ? "" : "s"}`;
    else if ([...old.children].map((row) => row.id).join() !== ids.join()) news ||= "The list has changed";
    return true;
  }

  shielding(() => pairs.forEach(([old, fresh]) => morph(old, fresh, keepsRows)));
  return news;
}

function places() {
  const controls = all(CONTROLS, document.querySelector("dialog[open]") ?? document);
  return controls.filter((control) => !control.matches("form")).map((control) => ({
    control,
    effect: control.href ?? (control.matches("input") ? control.value : control.formAction + control.form.action),
    box: control.getBoundingClientRect(),
  }));
}

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

// Makes a change to the page, and shields each control that it puts where another was.
export function shielding(change) {
  const before = places();
  change();
  for (const now of places()) {
    if (before.some((was) => was.effect !== now.effect && overlap(was.box, now.box))) shield(now.control);
  }
}

export function shield(control) {
  control.ariaDisabled = "true";
  clearTimeout(control.shieldTimer);
  control.shieldTimer = setTimeout(() => (control.ariaDisabled = null), SETTLE);
}

function refuseStrayClick(event) {
  const control = event.target.closest("button, a, input");
  if (!control?.matches(CONTROLS)) return;
  const isRepeat = event.detail > 1 && !control.matches("input");
  // A dialog's button may lie where another was, but a key is not aimed at a place.
  const isKeyInDialog = event.detail === 0 && control.closest("dialog");
  if (isRepeat || (control.ariaDisabled && !isKeyInDialog)) {
    event.preventDefault();
    event.stopPropagation();
  }
}

export function tick(isTicked) {
  for (const box of all("[form=ticked]")) box.checked = isTicked(box);
  rememberTicks();
}

// A row's id is its state and its job's id.
const tickedRows = () => history.state?.ticked ?? [];
export const tickedIds = () => tickedRows().map((id) => id.split("-")[1]);

export function restoreTicks() {
  tick((box) => tickedRows().includes(box.closest("tr").id));
}

function rememberTicks() {
  const ticked = all("[form=ticked]:checked").map((box) => box.closest("tr").id);
  if (ticked.join() !== tickedRows().join()) history.replaceState({ ticked }, "");
  for (const box of all("#tick-all")) box.checked = ticked.length === all("[form=ticked]").length;
}

addEventListener("click", refuseStrayClick, { capture: true });
addEventListener("pointerdown", (event) => (usesTouch = event.pointerType !== "mouse"));
addEventListener("keydown", (event) => {
  if (event.repeat && event.key === "Enter") event.preventDefault();
});
addEventListener("change", ({ target }) => {
  if (target.id === "tick-all") tick(() => target.checked);
  else if (target.matches("[form=ticked]")) rememberTicks();
});
addEventListener("pageshow", () => {
  // On a first visit, what was ticked while the page loaded stays ticked.
  if (!history.state) {
    history.replaceState({ ticked: [] }, "");
    return tick((box) => box.checked || all("#tick-all:checked").length > 0);
  }
  // After Back, the fields must say what the page shows, not what was typed last.
  for (const form of all("form[role=search]")) form.reset();
  for (const box of all("[form=ticked]")) box.checked = tickedRows().includes(box.closest("tr").id);
});
