// Shows audit events as the rows of a table, and one of them in full.

import { gates } from "./api.js";
import { button, chips, el, facts, name, showDialog, table } from "./dom.js";
import { authority, clock, duration, number, size } from "./format.js";
import { askForRule } from "./sandboxes.js";

const WORDS = { allow: "Allowed", deny: "Refused", would_deny: "Would refuse", error: "Failed", pending: "Open" };
const HEADINGS = {
  Time: "th.time", Outcome: "th.outcome", Request: "th", Sandbox: "th.who", Sent: "th.number", Received: "th.number", Took: "th.number",
};
const [METHOD_CHARS, HOST_CHARS, PATH_CHARS] = [10, 36, 200];

const rows = new WeakMap();
const words = (reason) => reason.replaceAll("_", " ");

// A long name or path must push neither the end of the host nor the marks out of sight.
function request(event) {
  const kind = event.protocol === "dns" ? "DNS" : (event.method ?? event.protocol?.toUpperCase());
  const host = event.host ? authority(event) : "";
  const target = host ? [host.length > HOST_CHARS && "…", name(host.slice(-HOST_CHARS))] : el("span.none", "no host");
  return el(
    "div",
    event.count > 1 && el("strong", `${number(event.count)} ×`),
    kind && name(kind.slice(0, METHOD_CHARS), "span.soft"),
    el("span.cut", target, event.path && name(event.path.slice(0, PATH_CHARS), "span.soft")),
    event.flagged && el("span.chip.flagged", "flagged"),
    chips(event.secrets, "span.secret"),
    chips(event.actions?.slice(0, 3), "span.cut"),
  );
}

function outcome({ verdict, reason, status, count }) {
  const shown = count === 0 ? "pending" : verdict;
  const more = ["allow", "pending"].includes(shown) ? status : words(reason);
  return [el(`span.${shown in WORDS ? shown : "error"}`, WORDS[shown] ?? shown), el("span.soft", more)];
}

function makeRow(event) {
  const row = el(
    "tr",
    el("td.time", clock(event.time)),
    el("td.outcome", outcome(event)),
    el("td.request", request(event)),
    el("td.who", event.who),
    el("td.number", event.bytes_sent > 0 && size(event.bytes_sent)),
    el("td.number", event.bytes_received > 0 && size(event.bytes_received)),
    el("td.number", event.duration_ms > 0 && duration(event.duration_ms)),
  );
  row.tabIndex = 0;
  row.onclick = () => showEvent(event);
  row.onkeydown = (key) => key.key === "Enter" && (key.preventDefault(), showEvent(event));
  return row;
}

function rowOf(event) {
  if (!rows.has(event)) rows.set(event, makeRow(event));
  return rows.get(event);
}

// Rows that stay are not touched, so they keep the focus and cost no layout.
export function showEvents(parent, events, otherwise) {
  const wanted = events.map(rowOf);
  const body = parent.querySelector("tbody");
  if (!body || !wanted.length) return parent.replaceChildren(table("table.events", HEADINGS, wanted, otherwise));
  const kept = new Set(wanted);
  const focused = [...body.children].indexOf(document.activeElement);
  for (const row of [...body.children]) if (!kept.has(row)) row.remove();
  let next = body.firstChild;
  for (const row of wanted) {
    if (row === next) next = row.nextSibling;
    else body.insertBefore(row, next);
  }
  if (focused >= 0 && !body.contains(document.activeElement)) wanted[focused]?.focus({ preventScroll: true });
}

function showEvent({ gate, who, text, ...event }) {
  const shown = (value) => (value === null ? null : name(typeof value === "object" ? JSON.stringify(value) : value));
  const mayAllow = event.reason === "host_not_allowed" && gates.get(gate)?.kind === "run";
  const scheme = ["http", "tcp"].includes(event.protocol) ? `${event.protocol}://` : "";
  const target = event.protocol === "dns" || event.port === 443 ? event.host : event.host && authority(event);
  showDialog([WORDS[event.verdict], " ", event.host && name(authority(event))], [
    event.flagged && el("p.deny", "This looks like an attempt to misuse a credential."),
    facts(...Object.entries(event).map(([field, value]) => [words(field), shown(value)])),
    mayAllow && el("div.controls", button("button.primary", "Allow this host…", () => askForRule(gate, scheme + target))),
  ]);
}
