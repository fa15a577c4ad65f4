// Answers that are in force, and what happened lately.

import { call, listAll, sandboxName } from "./api.js";
import { button, byId, el, name, redraw, table, toast } from "./dom.js";
import { showEvents } from "./events.js";
import { authority, clock, date } from "./format.js";
import { kept } from "./traffic.js";

const ROWS = 25;

const latest = (list) => list.slice(-ROWS).reverse();

async function withdraw({ gate, id }) {
  try {
    await call(gate, "POST", `/v1/approvals/${id}/deny`, { via: "console" });
    toast("Withdrew the approval");
  } catch (error) {
    toast(error.message, true);
  }
}

function answerRow(entry) {
  const { allowed, by, expires, for: scope } = entry.answer;
  const covered = authority(entry) + (scope === "host" ? "" : (entry.path ?? ""));
  return el(
    "tr",
    el("td", el(allowed ? "span.allow" : "span.deny", allowed ? "Allowed" : "Denied"), ` this ${scope}`),
    el("td.request", name(covered)),
    el("td", sandboxName(entry.gate, entry.sandbox)),
    el("td.soft", by),
    el("td.soft", expires ? `until ${date(expires)}` : "until the sandbox ends"),
    el("td.number", allowed && button("button.small.danger", "Withdraw", () => withdraw(entry))),
  );
}

export async function loadAnswers() {
  const answered = (await listAll("/v1/approvals?all=true")).filter((entry) => entry.answer);
  const headings = { Answer: "th", Covers: "th", Sandbox: "th", By: "th", Lasts: "th", "": "th" };
  redraw(byId("answers"), answered, () => table("table", headings, answered.map(answerRow), "No answer is in force."));
}

function changeRow(event) {
  const changes = Object.entries(event.changes ?? {}).map((pair) => pair.join("="));
  const target = event.host && authority(event) + (event.path ?? "");
  const about = [event.detail, ...changes].filter(Boolean).join(", ");
  return el(
    "tr",
    el("td.time", clock(event.time)),
    el(event.verdict === "allow" ? "td" : "td.deny", event.reason.replaceAll("_", " ")),
    el("td.about", target && name(target), about && el("small", about)),
    el("td", event.who),
    el("td.soft", event.answered_by ?? event.caller),
  );
}

export function drawHistory() {
  const headings = { Time: "th", What: "th", About: "th", Sandbox: "th", By: "th" };
  const draw = (events) => table("table", headings, events.map(changeRow), "There are none.");
  redraw(byId("changes"), latest(kept.changes), draw);
  showEvents(byId("refusals"), latest(kept.refusals), "There are none.");
}
