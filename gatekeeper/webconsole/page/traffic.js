// Traffic as it happens. It keeps a fixed number of events, and draws at a fixed pace.

import { sandboxName } from "./api.js";
import { byId, setText } from "./dom.js";
import { showEvents } from "./events.js";
import { authority, number } from "./format.js";

const KEPT = 2000;
const ROWS = 60;
const SECONDS = 60;
const VERDICTS = ["allow", "would_deny", "error", "deny"];

// Each list is oldest first. Refusals have their own, so that allowed traffic does not push them out.
export const kept = { traffic: [], refusals: [], changes: [] };

const totals = Object.fromEntries(VERDICTS.map((verdict) => [verdict, 0]));
const bySecond = new Map();
const state = { summed: 0, dropped: 0, paused: null };

function keep(list, event) {
  if (list.push(event) > 2 * KEPT) list.splice(0, KEPT);
}

function add(gate, event) {
  Object.assign(event, { gate, who: sandboxName(gate, event.sandbox) });
  if (event.protocol === "control" || event.protocol === "log") {
    if (event.reason !== "call_answered") keep(kept.changes, event);
    return;
  }
  if (event.count === 0) return; // It is still open, so it is under Connections.
  keep(kept.traffic, event);
  if (event.verdict !== "allow") keep(kept.refusals, event);
  const [count, second] = [event.count ?? 1, Math.floor(Date.parse(event.time) / 1000)];
  totals[event.verdict] += count;
  if (second > Date.now() / 1000 - SECONDS) {
    const counts = bySecond.get(second) ?? bySecond.set(second, {}).get(second);
    counts[event.verdict] = (counts[event.verdict] ?? 0) + count;
  }
}

// The history overlaps with the stream, and with what the page had before it lost its connection.
const historyIds = new Map();

export function addMessage({ gate, history, events = [], sums = [], dropped = 0 }) {
  if (history) {
    const known = new Set(Object.values(kept).flatMap((list) => list.map((event) => event.id)));
    for (const event of history) if (!known.has(event.id)) add(gate, event);
    historyIds.set(gate, new Set(history.map((event) => event.id)));
    for (const list of Object.values(kept)) list.sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
  }
  for (const event of events) if (!historyIds.get(gate)?.has(event.id)) add(gate, event);
  for (const sum of sums) {
    add(gate, { ...sum, time: new Date().toISOString() });
    state.summed += sum.count;
  }
  state.dropped += dropped;
  for (const second of bySecond.keys()) if (second < Date.now() / 1000 - SECONDS) bySecond.delete(second);
}

function searchText(event) {
  const { method, host, path, protocol, reason, who, status, secrets = [], actions = [], labels } = event;
  const target = host && authority(event) + (path ?? "");
  const pairs = Object.entries(labels ?? {}).map((pair) => pair.join("="));
  return [method, target, protocol, reason, who, status, ...secrets, ...actions, ...pairs].join(" ").toLowerCase();
}

function matching() {
  const verdict = byId("verdict").value;
  const terms = byId("filter").value.toLowerCase().split(/\s+/).filter(Boolean);
  const list = (state.paused ?? kept)[verdict && verdict !== "allow" ? "refusals" : "traffic"];
  const has = (event, term) => (event.text ??= searchText(event)).includes(term);
  const passes = (event, term) => (term[0] === "-" && term[1] ? !has(event, term.slice(1)) : has(event, term));
  // Two look-ups come before most requests, and tell nothing more.
  const isNoise = (event) => event.protocol === "dns" && event.verdict === "allow" && !terms.includes("dns");
  const found = [];
  for (let at = list.length - 1; at >= 0 && found.length < ROWS; at--) {
    const event = list[at];
    if (isNoise(event) || (verdict && event.verdict !== verdict)) continue;
    if (terms.every((term) => passes(event, term))) found.push(event);
  }
  return found;
}

export function drawTraffic() {
  const found = matching();
  showEvents(byId("events"), found, kept.traffic.length ? "No recent event matches." : "There is no traffic yet.");
  const notes = [
    found.length === ROWS && `These are the latest ${ROWS}.`,
    !byId("filter").value && "To list the look-ups that were allowed, filter by dns.",
    state.summed && `${number(state.summed)} events came too fast to list, and are summed by host.`,
    state.dropped && `${number(state.dropped)} more are not counted here.`,
    (state.summed || state.dropped) && "See the audit log for those.",
  ];
  setText(byId("traffic-note"), notes.filter(Boolean).join(" "));
}

export function drawTotals() {
  for (const verdict of VERDICTS) setText(byId(`total-${verdict}`), number(totals[verdict]));
  byId("total-would_deny").parentNode.hidden = !totals.would_deny;
  const now = Math.floor(Date.now() / 1000);
  const seconds = Array.from({ length: SECONDS }, (_, at) => bySecond.get(now - SECONDS + 1 + at) ?? {});
  const sums = seconds.map((counts) => Object.values(counts).reduce((a, b) => a + b, 0));
  const peak = Math.max(...sums);
  setText(byId("rate"), peak ? `up to ${number(peak)} a second` : "");
  const tops = seconds.map(() => 1);
  const chart = byId("chart");
  chart.replaceChildren(...VERDICTS.map((verdict) => {
    const bars = seconds.map((counts, at) => {
      const height = (counts[verdict] ?? 0) / peak;
      return height ? `M${at} ${(tops[at] -= height)}h.8v${height}h-.8z` : "";
    });
    const path = document.createElementNS(chart.namespaceURI, "path");
    path.setAttribute("class", verdict);
    path.setAttribute("d", bars.join(""));
    return path;
  }));
}

byId("filter").oninput = byId("verdict").onchange = drawTraffic;
byId("pause").onclick = () => {
  state.paused = state.paused ? null : { traffic: [...kept.traffic], refusals: [...kept.refusals] };
  setText(byId("pause"), state.paused ? "Resume" : "Pause");
  drawTraffic();
};
