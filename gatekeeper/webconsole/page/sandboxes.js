// Each sandbox, with what it may do.

import { call, gates, listAll, sandboxName } from "./api.js";
import { button, byId, chips, el, facts, input, labels, name, redraw, showDialog, toast } from "./dom.js";
import { date, duration, number, size } from "./format.js";

const MAX_CARDS = 50;

let sandboxes = [];

export function askForRule(gate, rule = "") {
  const field = input("A host, or a rule as in a policy", { value: rule, required: true, spellcheck: false });
  showDialog(`Allow more for ${sandboxName(gate, "local")}`, [
    el("p", "The rule lasts until this run ends. To keep it, add it to your policy under allow."),
    el("div.controls", field),
  ], {
    tag: "button.primary",
    text: "Add rule",
    async run() {
      const { line } = await call(gate, "POST", "/v1/rules", { rule: field.value });
      toast(["Added ", name(line)]);
    },
  });
}

function askToRevoke({ gate, name: sandbox, uid }) {
  const who = sandboxName(gate, sandbox);
  const effect = uid ? "Its connections end, and its token and placeholders stop working." : "Its command is killed at once.";
  showDialog(`Revoke ${who}?`, el("p", `${effect} This cannot be undone.`), {
    tag: "button.danger",
    text: "Revoke",
    async run() {
      // With the uid, a newer sandbox of the same name is left alone.
      await call(gate, "DELETE", `/v1/sandboxes/${sandbox}${uid ? `?uid=${uid}` : ""}`);
      toast(`Revoked ${who}`);
    },
  });
}

function quota({ connections, requests, bytes_sent: sent } = {}) {
  const limits = [
    connections && `${number(connections)} connections`,
    requests && `${number(requests.amount)} requests in ${duration(requests.seconds * 1000)}`,
    sent && `${size(sent.amount)} sent in ${duration(sent.seconds * 1000)}`,
  ];
  return limits.filter(Boolean).join(", ") || "none";
}

function card(sandbox) {
  const about = gates.get(sandbox.gate) ?? {};
  const rules = (title, lines) => [title, (lines ?? []).map((line) => name(line, "code.rule")), "div.rules"];
  const buttons = el(
    "div",
    about.kind === "run" && button("button", "Add a rule…", () => askForRule(sandbox.gate)),
    " ",
    about.kind !== "serve" && button("button.danger", "Revoke…", () => askToRevoke(sandbox)),
  );
  const title = el("h3", name(sandboxName(sandbox.gate, sandbox.name)), sandbox.suspended && el("span.deny", " suspended"));
  return el("article.card", el("div.heading", title, buttons), facts(
    ["Command", about.command?.length && name(about.command.join(" "))],
    ["Folder", about.folder],
    ["Policy", [name(sandbox.policy), " ", labels(sandbox.params)]],
    ["Labels", labels(sandbox.labels)],
    ["Secrets", sandbox.secrets.length ? chips(sandbox.secrets, "span.secret") : "none"],
    ["Quota", quota(sandbox.quota)],
    ["Addresses", chips(sandbox.sources)],
    ["Expires", sandbox.expires && date(sandbox.expires)],
    rules("Allows", sandbox.rules?.allow),
    rules("Asks about", sandbox.rules?.ask),
    rules("Denies", sandbox.rules?.deny),
    rules("Also allows", sandbox.allow),
    rules("Also denies", sandbox.deny),
  ));
}

function draw() {
  const terms = byId("sandbox-filter").value.toLowerCase().split(/\s+/);
  const found = sandboxes.filter((sandbox) => {
    const pairs = Object.entries(sandbox.labels).map((pair) => pair.join("="));
    const text = [sandboxName(sandbox.gate, sandbox.name), sandbox.policy, ...pairs].join(" ").toLowerCase();
    return terms.every((term) => text.includes(term));
  });
  byId("sandbox-filter").parentNode.hidden = sandboxes.length < 2 && !terms[0];
  redraw(byId("sandbox-list"), [found.slice(0, MAX_CARDS), found.length], ([shown, count]) => [
    shown.map(card),
    !count && el("p.none", sandboxes.length ? "No sandbox matches." : "No sandbox is running."),
    count > MAX_CARDS && el("p.note", `The first ${MAX_CARDS} of ${number(count)}. Use the filter to find others.`),
  ]);
}

export async function loadSandboxes() {
  const onGateway = [...gates.values()].some((about) => about.kind === "gateway");
  const [found, policies] = await Promise.all([listAll("/v1/sandboxes"), onGateway ? listAll("/v1/policies") : []]);
  const secretsOf = new Map(policies.map((policy) => [policy.name, policy.secrets]));
  sandboxes = found.map((each) => ({ secrets: secretsOf.get(each.policy) ?? each.values, ...each }));
  draw();
}

byId("sandbox-filter").oninput = draw;
