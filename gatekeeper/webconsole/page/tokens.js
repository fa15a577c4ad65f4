// A gateway's scoped control tokens.

import { call, gates, listAll } from "./api.js";
import { button, byId, chips, el, labels, name, redraw, showDialog, table, toast } from "./dom.js";
import { date } from "./format.js";

const OPTIONS = { approve: "answers requests", add_rules: "adds rules", read_only: "read-only" };

function askToRevoke(token) {
  showDialog(`Revoke the token ${token.name}?`, el("p", "It stops working. The sandboxes that it made stay."), {
    tag: "button.danger",
    text: "Revoke",
    async run() {
      await call(token.gate, "DELETE", `/v1/tokens/${token.name}`);
      toast(`Revoked the token ${token.name}`);
    },
  });
}

function row(token) {
  const { scope } = token;
  const params = Object.entries(scope.params).flatMap(([key, patterns]) => patterns.map((each) => `${key}=${each}`));
  return el(
    "tr",
    el("td.request", name(token.name)),
    el("td", chips(scope.policies), chips(params)),
    el("td", Object.keys(scope.labels).length ? labels(scope.labels) : "every sandbox", chips(scope.sources)),
    el("td", Object.keys(OPTIONS).filter((option) => scope[option]).map((option) => OPTIONS[option]).join(", ")),
    el("td.soft", token.expires ? date(token.expires) : "never"),
    el("td.number", button("button.small.danger", "Revoke…", () => askToRevoke(token))),
  );
}

export async function loadTokens() {
  const headings = { Name: "th", Policies: "th", Sees: "th", Options: "th", Expires: "th", "": "th" };
  const draw = (tokens) => table("table", headings, tokens.map(row), "There are no scoped tokens.");
  redraw(byId("token-list"), await listAll("/v1/tokens"), draw);
}

function readScope(fields) {
  const words = (field) => fields[field].value.split(/[\s,]+/).filter(Boolean);
  const pairs = new Map();
  for (const word of words("labels")) {
    const [, key, value] = word.match(/^([^=]+)=(.+)$/) ?? [];
    if (!key || pairs.has(key)) throw new Error(`Write each label once, as NAME=VALUE, not ${word}`);
    pairs.set(key, value);
  }
  const params = Object.create(null);
  for (const word of words("params")) {
    const [, key, pattern] = word.match(/^([^=]+)=(.+)$/) ?? [];
    if (!key) throw new Error(`Write each param as NAME=PATTERN, not ${word}`);
    (params[key] ??= []).push(pattern);
  }
  const options = Object.keys(OPTIONS).map((option) => [option, fields[option].checked]);
  return { policies: words("policies"), labels: Object.fromEntries(pairs), params, ...Object.fromEntries(options) };
}

byId("new-token").onsubmit = async (event) => {
  event.preventDefault();
  const [form, [gateway]] = [event.target, gates.keys()];
  try {
    const terms = { scope: readScope(form.elements), ttl: +form.elements.ttl.value || null };
    const made = await call(gateway ?? "", "POST", `/v1/tokens/${form.elements.token.value}`, terms);
    form.reset();
    showDialog(`The token ${made.name}`, [el("p", "Copy it now. It is never shown again."), name(made.token, "code.url")]);
  } catch (error) {
    toast(error.message, true);
  }
};
