// The requests that wait for an answer.
//
// A sandbox decides when its requests come and go, so it could slide another one under the pointer
// just before a click. Therefore no card takes the focus by itself, and a card cannot be allowed
// for a moment after it has appeared, changed or moved.

import { call, gates, sandboxName } from "./api.js";
import { button, byId, chips, el, facts, fill, input, labels, name, setText, toast } from "./dom.js";
import { authority, clock, number, size } from "./format.js";

const SETTLE_MS = 600;
const MAX_CARDS = 50;
const TIMES = { "for 15 minutes": 900, "for an hour": 3600, "for 8 hours": 28_800, "until it ends": "" };

const entriesOf = new Map();
const cards = new Map();

class Card {
  constructor(entry) {
    this.time = Object.assign(el("select"), { ariaLabel: "How long a path or a host stays allowed" });
    this.time.append(...Object.entries(TIMES).map(([text, ttl]) => new Option(text, ttl, false, ttl === 3600)));
    this.reason = input("Reason, for the agent", { maxLength: 500 });
    this.allows = [
      button("button.primary", "Allow once", () => this.allow("request")),
      entry.path && button("button", "Allow path", () => this.allow("path")),
      button("button", "Allow host", () => this.allow("host")),
    ].filter(Boolean);
    const deny = el("form.controls", this.reason, button("button.danger", "Deny"));
    deny.onsubmit = (event) => {
      event.preventDefault();
      this.answer("deny", { reason: this.reason.value || null }, "Denied the request to");
    };
    this.about = el("div");
    const answers = el("div.answers", el("div.controls", this.allows, this.time), deny);
    this.element = Object.assign(el("article.card", this.about, answers), { tabIndex: 0 });
  }

  show(entry) {
    if (JSON.stringify(entry) === JSON.stringify(this.entry)) return;
    this.entry = entry;
    fill(this.about, describe(entry));
    this.holdBack();
  }

  noticeMove() {
    const top = this.allows[0].offsetTop;
    if (top !== this.top) this.holdBack();
    this.top = top;
  }

  holdBack() {
    const set = (settled) => {
      this.settled = settled;
      for (const each of this.allows) each.ariaDisabled = !settled;
    };
    set(false);
    clearTimeout(this.timer);
    this.timer = setTimeout(set, SETTLE_MS, true);
  }

  allow(scope) {
    if (!this.settled || (scope === "path" && !this.entry.path)) return;
    if (scope === "request") return this.answer("allow", {}, "Allowed one request to");
    const what = scope === "path" ? "that path at" : "the host";
    this.answer("allow", { for: scope, ttl: +this.time.value || null }, `Allowed ${what}`);
  }

  async answer(verb, terms, done) {
    const { gate, id } = this.entry;
    try {
      await call(gate, "POST", `/v1/approvals/${id}/${verb}`, { ...terms, via: "console" });
      toast([`${done} `, name(authority(this.entry))]);
    } catch (error) {
      toast(error.message, true);
    }
  }
}

function describe(entry) {
  const state = entry.waiting
    ? el("span.would_deny", `Waiting since ${clock(entry.time)}`)
    : el("span.soft", `Refused at ${clock(entry.time)}. Allow it, and a retry passes.`);
  const method = entry.method ?? entry.protocol.toUpperCase();
  const body = entry.method && (entry.size === null ? "of unknown size" : entry.size ? size(entry.size) : "none");
  const folder = gates.get(entry.gate)?.folder?.split("/").pop();
  return [
    el("div.heading", el("h3", name(`${method} ${authority(entry)}`)), state),
    name(entry.url, "code.url"),
    facts(
      ["Sandbox", [sandboxName(entry.gate, entry.sandbox), " ", labels(entry.labels)]],
      ["Folder", folder],
      ["Also names the method", chips(entry.overrides)],
      ["Does", chips([...entry.actions, ...(entry.websocket ? ["opens a WebSocket"] : [])])],
      ["Sends the secrets", chips(entry.secrets, "span.secret")],
      ["Body", body],
      ["Rule", entry.rule && name(entry.rule.split("/").pop())],
    ),
    facts(["Headers", chips(entry.headers)]),
    entry.notes.map((note) => el("p.warning", note)),
  ];
}

export function setWaiting(gate, entries) {
  entriesOf.set(gate, entries.map((entry) => ({ ...entry, gate })));
  const all = [...entriesOf.values()].flat().sort((a, b) => b.waiting - a.waiting);
  const shown = new Map(all.slice(0, MAX_CARDS).map((entry) => [`${entry.gate} ${entry.id}`, entry]));
  for (const [key, card] of cards) {
    if (!shown.has(key)) {
      card.element.remove();
      cards.delete(key);
    }
  }
  for (const [key, entry] of shown) {
    if (!cards.has(key)) byId("cards").append(cards.set(key, new Card(entry)).get(key).element);
    cards.get(key).show(entry);
  }
  const count = all.length;
  const title = count === 1 ? "1 request needs your answer" : `${number(count)} requests need your answer`;
  setText(byId("waiting-title"), count ? title : "Nothing waits for you");
  setText(byId("more-cards"), `${number(count - shown.size)} more appear as you answer these.`);
  byId("more-cards").hidden = count === shown.size;
  byId("waiting-hint").hidden = count > 0;
  document.title = `${count ? `(${count}) ` : ""}Gatekeeper console`;
  noticeMoves();
}

export const noticeMoves = () => cards.forEach((card) => card.noticeMove());

// Cards that came while the tab was hidden have not been seen yet.
document.addEventListener("visibilitychange", () => cards.forEach((card) => card.holdBack()));

function onFocused(act) {
  const card = [...cards.values()].find((each) => each.element.contains(document.activeElement));
  if (card) act(card);
}

function step(by) {
  const elements = [...byId("cards").children];
  const at = elements.findIndex((each) => each.contains(document.activeElement));
  elements[at < 0 ? 0 : at + by]?.focus();
}

export const keys = {
  j: () => step(1),
  k: () => step(-1),
  a: () => onFocused((card) => card.allow("request")),
  p: () => onFocused((card) => card.allow("path")),
  h: () => onFocused((card) => card.allow("host")),
  d: () => onFocused((card) => card.reason.focus()),
};
