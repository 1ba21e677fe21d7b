// Keeps the page fresh and sends its forms without a reload. The pages also work without it.
//
// A link or form marked `data-confirm` leads to a question, which is shown in the dialog.
// A link marked `data-more` leads to the next step of a long search, and is followed until Stop.

import { restoreTicks, shield, shielding, tick, tickedIds, update } from "./steady.js";
import { localize, switchZone } from "./times.js";

const PERIOD = 1000;
const PATIENCE = 15000;
const $ = (selector, within = document) => within.querySelector(selector);
const [dialog, toast, trouble, live, news] = ["#dialog", "#toast", "#trouble", "#live", "#news"].map((id) => $(id));
let isPaused = false;
let isSending = false;
let isStopped = false;
// The step at which a long search stands. Once that has ended, it begins again out of sight.
let nextStep = null;
let newest = 0;
let refreshTimer, toastTimer;

async function ask(target, options = {}) {
  // The page's own address may hold a password, which fetch() refuses.
  const url = Object.assign(new URL(target, location), { username: "", password: "" });
  try {
    const response = await fetch(url, { ...options, signal: AbortSignal.timeout(PATIENCE) });
    const text = await response.text();
    const page = new DOMParser().parseFromString(text, "text/html");
    const isOurs = $("#toast", page) !== null;
    if (isOurs) localize(page);
    const isPlain = response.headers.get("content-type")?.startsWith("text/plain");
    const other = isPlain ? text : `The answer (${response.status}) was not the dashboard's. Reload.`;
    const notice = isOurs ? $("#notice", page)?.textContent : other;
    return { page, url, notice, isOk: isOurs && response.ok, isUp: isOurs && response.status < 500 };
  } catch {
    return { notice: "The dashboard's server does not answer.", isOk: false, isUp: false };
  }
}

// The modes are those of `update`. Only the timer asks for "hold".
async function refresh(mode = "hold") {
  clearTimeout(refreshTimer);
  const turn = ++newest;
  const began = performance.now();
  let steps = 0;
  if (mode !== "hold" || !document.hidden) {
    let [reply, address] = [null, nextStep ?? location.href];
    while (address) {
      reply = await ask(withTicks(address));
      if (turn !== newest) return;
      steps++;
      const more = !nextStep && !isPaused && reply.isOk && $("main [data-more]", reply.page);
      address = more && new URL(more.getAttribute("href"), reply.url);
    }
    // While updates are paused it still asks, so that an outage shows.
    showLink(reply);
    if (reply.isUp && (mode !== "hold" || !isPaused)) show(reply.page, mode);
    if (reply.isOk && searchOn()) return;
  }
  // A page that is slow to make is asked for less often.
  const pause = Math.max(PERIOD, 5 * (performance.now() - began));
  refreshTimer = setTimeout(refresh, Math.min(pause, (steps > 1 ? 30 : 3) * PERIOD));
}

function withTicks(address) {
  const url = new URL(address);
  if (tickedIds().length) url.searchParams.set("ticked", tickedIds().join(" "));
  return url;
}

// Takes the search's next step, if it has one, and returns whether it did.
function searchOn() {
  const more = $("main [data-more]");
  document.body.classList.toggle("searching", Boolean(more) && !isStopped);
  if (!more) nextStep = null;
  if (!more || isStopped) return false;
  nextStep = more.href;
  // What it finds is added at the end of the list, and so moves nothing.
  refresh("release");
  return true;
}

function show(page, mode) {
  const focused = document.activeElement;
  const row = focused.closest("tr");
  const neighbour = row?.nextElementSibling ?? row?.previousElementSibling;
  document.title = page.title;
  news.textContent = update(["#nav", "#main", "#footer"].map((id) => [$(id), $(id, page)]), mode);
  restoreTicks();
  if (!focused.isConnected) refocus(neighbour);
}

// The element that had the focus is gone. The keyboard goes on from nearby, and not from the top.
function refocus(row) {
  const successor = row?.isConnected && $(".actions :is(button, a)", row);
  if (successor) shield(successor);
  (successor || $("main td [type=checkbox]") || $("#main")).focus({ preventScroll: !successor });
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

async function question(target, isNextStep = false) {
  const asked = dialog.firstElementChild;
  const reply = await ask(target);
  if (isNextStep && !(dialog.open && asked.isConnected)) return;
  if (!reply.isOk) {
    closeDialog();
    return tell(reply);
  }
  // Addresses may be relative to the question's own page.
  for (const name of ["href", "action"]) {
    for (const element of reply.page.querySelectorAll(`main :is(a, form)[${name}]`)) {
      element.setAttribute(name, new URL(element.getAttribute(name), reply.url));
    }
  }
  const more = $("[data-more]", reply.page);
  if (isNextStep && more) {
    // The button that stops the count stays as it is, so that it can be pressed.
    $(".search", dialog).replaceWith($(".search", reply.page));
  } else {
    shielding(() => {
      dialog.replaceChildren($("#confirm", reply.page));
      dialog.showModal();
      $("[autofocus]", dialog)?.focus();
    });
  }
  if (more) question(more.href, true);
}

const closeDialog = () => shielding(() => dialog.close());

async function send(form) {
  if (isSending) return;
  isSending = true;
  document.body.ariaBusy = "true";
  const reply = await ask(form.action, { method: "POST", body: fieldsOf(form) });
  if (!reply.isOk && $("#refusal", form)) {
    refuse(form, reply);
  } else {
    if (dialog.contains(form)) tick(() => false);
    closeDialog();
    tell(reply);
    await refresh("prune");
    if (!document.activeElement.matches("main, main *") || !document.activeElement.checkVisibility()) refocus();
    // A later refresh may have taken that one's place, and left the button where it was.
    for (const button of form.querySelectorAll("button")) shield(button);
  }
  document.body.ariaBusy = null;
  isSending = false;
}

// What was typed stays, so that it can be corrected, and the reason goes beside its field.
function refuse(form, { page, notice }) {
  const names = ((page && $("#notice", page)?.dataset.fields) ?? "").split(" ");
  const named = (name) => form.elements.namedItem(`field:${name.split(".")[0]}`) ?? form.elements.namedItem(name);
  const field = names.map(named).find(Boolean);
  const refusal = $("#refusal", form);
  for (const each of form.elements) each.ariaInvalid = each === field ? "true" : null;
  if (field) field.closest("label").after(refusal);
  else $(".choices", form).before(refusal);
  refusal.textContent = notice;
  field?.focus();
  refusal.scrollIntoView({ block: "nearest" });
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
    if (dialog.open) closeDialog();
    else question(link.href);
  });
  document.addEventListener("click", (event) => {
    if (!event.target.matches("main [data-more], #stop")) return;
    event.preventDefault();
    isStopped = event.target.id === "stop";
    searchOn();
    $(isStopped ? "main [data-more]" : "#stop")?.focus();
  });
  document.addEventListener("keydown", (event) => {
    const isTyping = dialog.open || event.target.matches("input:not([type=checkbox]), textarea, select");
    if (event.key !== "/" || isTyping || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    const box = $("main input[type=search]") ?? $("#find input");
    box.focus();
    box.select();
  });
  document.addEventListener("visibilitychange", () => refresh());
  news.addEventListener("click", () => refresh("release"));
  live.addEventListener("click", () => {
    isPaused = !isPaused;
    if (document.body.dataset.link !== "Offline") showLink({ isUp: true });
    refresh();
  });
}

localize(document);
$("#zone").addEventListener("click", switchZone);
if ("live" in document.body.dataset) {
  live.hidden = false;
  listen();
  showLink({ isUp: $("[data-down]") === null });
  // After Back, rows that were ticked may have moved to the next page.
  if (!searchOn()) refreshTimer = tickedIds().length ? setTimeout(refresh, 0, "release") : setTimeout(refresh, PERIOD);
}
