// Joins the parts of the page: the stream of messages, the tabs and the keys.

import { follow, gates, listAll, sandboxName } from "./api.js";
import { byId, setText, toast } from "./dom.js";
import { showEvents } from "./events.js";
import { drawHistory, loadAnswers } from "./history.js";
import { loadSandboxes } from "./sandboxes.js";
import { loadTokens } from "./tokens.js";
import { addMessage, drawTotals, drawTraffic, kept } from "./traffic.js";
import { keys, noticeMoves, setWaiting } from "./waiting.js";

const LOAD_MS = 1000;
const MAX_CONNECTIONS = 200;

// `draw` shows what the stream has brought. `load` asks the gates, and a gateway may log each call.
// So it runs only while its tab is in sight, every `every` ms and after a change.
const VIEWS = {
  traffic: { draw: drawTraffic },
  connections: { load: loadConnections, every: LOAD_MS },
  sandboxes: { load: loadSandboxes, every: 15_000 },
  history: { draw: drawHistory, load: loadAnswers, every: 15_000 },
  tokens: { load: loadTokens, every: 15_000 },
};

const tabs = [...document.querySelectorAll("[role=tab]")];
const state = { view: null, drawing: false, loading: false, loadedAt: 0, changed: false, problem: null, lostGateway: null };

async function loadConnections() {
  const open = await listAll("/v1/connections");
  const shown = open.slice(0, MAX_CONNECTIONS).map((each) => ({ ...each, who: sandboxName(each.gate, each.sandbox) }));
  showEvents(byId("connections"), shown, "Nothing is open.");
}

function drawSoon() {
  if (state.drawing) return;
  state.drawing = true;
  requestAnimationFrame(() => {
    state.drawing = false;
    drawTotals();
    state.view.draw?.();
  });
}

async function loadIfDue() {
  const { load, every } = state.view;
  if (!load || state.loading || document.hidden) return;
  if (Date.now() - state.loadedAt < (state.changed ? LOAD_MS : every)) return;
  Object.assign(state, { loading: true, changed: false, loadedAt: Date.now() });
  await load().catch((error) => gates.size && toast(error.message, true));
  state.loading = false;
}

function select(tab) {
  for (const each of tabs) {
    each.ariaSelected = each === tab;
    each.tabIndex = each === tab ? 0 : -1;
    byId(each.getAttribute("aria-controls")).hidden = each !== tab;
  }
  Object.assign(state, { view: VIEWS[tab.getAttribute("aria-controls")], loadedAt: 0 });
  drawSoon();
  loadIfDue();
}

function drawStatus() {
  const describe = ([gate, { kind }]) => (kind === "gateway" ? `the gateway ${gate}` : sandboxName(gate, "local"));
  const watched = gates.size > 3 ? `${gates.size} gates` : [...gates].map(describe).join(", ");
  const problem = state.problem ?? state.lostGateway;
  setText(byId("status"), problem ?? (gates.size ? `Watching ${watched}` : "No gate is running"));
  byId("status").className = problem ? "lost" : gates.size ? "live" : "";
  setText(byId("waiting-hint"), gates.size
    ? "Requests that need your approval appear here."
    : "A sandbox appears here once its gate runs, as with gatekeeper run claude.");
  noticeMoves();
}

function forget(gate) {
  gates.delete(gate);
  setWaiting(gate, []);
}

function onMessage(message) {
  const { gate, about, lost, approvals, problem } = message;
  const lastChange = kept.changes.at(-1);
  document.querySelector("main").hidden = false;
  if (!gate) state.problem = problem;
  if (about) {
    gates.set(gate, about);
    state.lostGateway = null;
    tabs.at(-1).hidden = about.kind !== "gateway";
  }
  if (lost) {
    // A local gate is named by its process, and it is no fault when that ends.
    if (!/^\d+$/.test(gate)) state.lostGateway = `Lost the gateway: ${lost}`;
    forget(gate);
  }
  if (approvals) setWaiting(gate, approvals);
  addMessage(message);
  state.changed ||= Boolean(about || lost || approvals || kept.changes.at(-1) !== lastChange);
  drawStatus();
  drawSoon();
  loadIfDue();
}

function onLost() {
  [...gates.keys()].forEach(forget);
  state.problem = "Lost the console. Is it still running?";
  drawStatus();
}

function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat || target.closest("dialog")) return;
  if (target.matches("input, select")) {
    if (key === "Escape") (target.closest(".card") ?? tabs.find((tab) => tab.tabIndex === 0)).focus();
    return;
  }
  const shown = tabs.filter((tab) => !tab.hidden);
  const arrow = shown.includes(target) && { ArrowLeft: -1, ArrowRight: 1 }[key];
  const tab = arrow ? shown.at((shown.indexOf(target) + arrow) % shown.length) : shown[key - 1];
  if (tab) {
    select(tab);
    tab.focus();
  } else if (key === "/") {
    select(tabs[0]);
    byId("filter").focus();
  } else if (Object.hasOwn(keys, key)) {
    keys[key]();
  } else {
    return;
  }
  event.preventDefault();
}

for (const tab of tabs) tab.onclick = () => select(tab);
addEventListener("changed", () => (state.loadedAt = 0));
document.addEventListener("keydown", onKey);
select(tabs[0]);
await follow(onMessage, onLost);
onLost();
document.querySelector("main").hidden = byId("status").hidden = true;
byId("locked").hidden = false;
