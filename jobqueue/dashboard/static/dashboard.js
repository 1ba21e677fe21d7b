// Keeps the page fresh and sends its forms without a reload. The pages also work without it.
//
// data-until    a list of failures: while it is in use, newer ones are counted but not listed
// data-still    a part that does not change at all while it is in use
// data-confirm  a link or form whose page is a question, to be shown in the dialog
// data-ask      a form that needs a yes first

import { morph } from "./morph.js";

const PERIOD = 1000;
const PATIENCE = 15000;
const $ = (selector, within = document) => within.querySelector(selector);
const [dialog, toast, trouble, live] = ["#dialog", "#toast", "#trouble", "#live"].map((id) => $(id));
let isPaused = false;
let newest = 0;
let refreshTimer, toastTimer;

async function ask(address, options = {}) {
  // The page's own address may hold a password, which fetch() refuses.
  const url = Object.assign(new URL(address, location.origin), { username: "", password: "" });
  try {
    const response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE) });
    const text = await response.text();
    const page = new DOMParser().parseFromString(text, "text/html");
    const isOurs = $("#toast", page) !== null;
    const isPlain = response.headers.get("content-type")?.startsWith("text/plain");
    const other = isPlain ? text : `The answer (${response.status}) was not the dashboard's. Reload.`;
    const notice = isOurs ? $("#notice", page)?.textContent : other;
    return { page, notice, isOk: isOurs && response.ok, isUp: isOurs && response.status < 500 };
  } catch {
    return { notice: "The dashboard's server does not answer.", isOk: false, isUp: false };
  }
}

const isInUse = (part) => part.matches(":hover, :has(:focus-visible, td :checked)");

function heldUntil() {
  const list = $("[data-until]:has(tr)");
  return list && isInUse(list) ? list.dataset.until : null;
}

async function refresh({ afterAction = false } = {}) {
  clearTimeout(refreshTimer);
  const turn = ++newest;
  const began = performance.now();
  if (afterAction || !(isPaused || document.hidden)) {
    const url = new URL(location);
    const held = heldUntil();
    if (held) url.searchParams.set("held", held);
    const reply = await ask(url);
    if (turn !== newest) return;
    if (!held && heldUntil()) return refresh({ afterAction });
    showLink(reply);
    if (reply.isUp) update(reply.page, afterAction);
  }
  // A page that is slow to make is asked for less often.
  const pause = Math.max(PERIOD, 5 * (performance.now() - began));
  refreshTimer = setTimeout(refresh, Math.min(pause, 3 * PERIOD));
}

function update(page, afterAction) {
  const row = document.activeElement.closest("tr:has(button:focus-visible)");
  const neighbour = row?.nextElementSibling ?? row?.previousElementSibling;
  const isHeld = (part) => !afterAction && part.matches("[data-still]:has(tr, li)") && isInUse(part);
  document.title = page.title;
  for (const id of ["#nav", "#main", "#footer"]) morph($(id), $(id, page), isHeld);
  if (row && !row.isConnected && neighbour) $("button", neighbour)?.focus();
}

function showLink({ isUp, notice }) {
  document.body.dataset.link = live.lastChild.textContent = !isUp ? "Offline" : isPaused ? "Paused" : "Live";
  trouble.hidden = isUp || $("#message") !== null;
  const text = isUp ? "" : `${notice} What you see is out of date; trying again.`;
  if (trouble.textContent !== text) trouble.textContent = text;
}

function tell({ notice, isOk }) {
  toast.textContent = notice;
  toast.className = isOk ? "" : "refused";
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.textContent = ""), isOk ? 5000 : 12000);
}

async function question(address) {
  const reply = await ask(address);
  if (!reply.isOk) return tell(reply);
  dialog.replaceChildren($("#confirm", reply.page));
  dialog.showModal();
}

async function send(form) {
  if (form.ariaBusy || (form.dataset.ask && !confirm(form.dataset.ask))) return;
  form.ariaBusy = "true";
  const reply = await ask(form.action, { method: "POST", body: fieldsOf(form) });
  form.ariaBusy = null;
  dialog.close();
  tell(reply);
  if ($("#tick-all")) $("#tick-all").checked &&= !dialog.contains(form);
  refresh({ afterAction: true });
}

const fieldsOf = (form) => new URLSearchParams(new FormData(form));

function listen() {
  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.method === "post") send(form);
    else if ("confirm" in form.dataset) {
      question(`${event.submitter.getAttribute("formaction") ?? form.action}?${fieldsOf(form)}`);
    } else return;
    event.preventDefault();
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-confirm], dialog a[data-close]");
    if (!link) return;
    event.preventDefault();
    if (dialog.open) dialog.close();
    else question(link.href);
  });
  document.addEventListener("change", ({ target }) => {
    if (target.id !== "tick-all") return;
    for (const box of document.querySelectorAll("[form=ticked]")) box.checked = target.checked;
  });
  document.addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input[type=search], select")) return;
    event.preventDefault();
    ($("main input[type=search]") ?? $(".find input")).focus();
  });
  document.addEventListener("visibilitychange", () => refresh());
  live.addEventListener("click", () => {
    isPaused = !isPaused;
    showLink({ isUp: true });
    refresh();
  });
}

if ("live" in document.body.dataset) {
  live.hidden = false;
  listen();
  showLink({ isUp: $("[data-down]") === null });
  refreshTimer = setTimeout(refresh, PERIOD);
}
