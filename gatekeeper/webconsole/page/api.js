// Speaks to the console's server, and knows the gates behind it.

const RETRY_MS = 1000;

// This maps the name of each gate that is connected to its answer to /v1/gate.
export const gates = new Map();

// The token leaves the address bar. Session storage belongs to this tab, address and port alone.
function takeToken() {
  if (location.hash) sessionStorage.token = location.hash.slice(1);
  history.replaceState(null, "", "/");
}
takeToken();
addEventListener("hashchange", () => (takeToken(), location.reload()));

const headers = { Authorization: `Bearer ${encodeURIComponent(sessionStorage.token)}` };

export async function call(gate, method, path, body) {
  const request = { method: "POST", headers, body: JSON.stringify({ gate, method, path, body }) };
  const response = await fetch("/call", request).catch(() => {
    throw new Error("the console did not answer, so the outcome is not known");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.detail);
  if (method !== "GET") dispatchEvent(new Event("changed"));
  return answer;
}

// Returns the items of all gates in one list, each with the name of its gate.
export async function listAll(path) {
  const ask = async (gate) => (await call(gate, "GET", path)).map((item) => ({ ...item, gate }));
  return (await Promise.all([...gates.keys()].map(ask))).flat();
}

// Returns only when the token is refused.
export async function follow(onMessage, onLost) {
  for (;;) {
    try {
      const response = await fetch("/stream", { headers });
      if (response.status === 401) return;
      const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
      let rest = "";
      for (let chunk; !(chunk = await reader.read()).done; ) {
        const lines = (rest + chunk.value).split("\n");
        rest = lines.pop();
        // A fault in drawing one message must not end the stream.
        for (const line of lines) queueMicrotask(() => onMessage(JSON.parse(line)));
      }
    } catch {
      // The console has stopped, or has cut off a page that was asleep.
    }
    onLost();
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

// Every local sandbox is called "local", so its command and its process tell it from the others.
export function sandboxName(gate, sandbox) {
  const about = gates.get(gate);
  if (sandbox !== "local" || !about || about.kind === "gateway") return sandbox ?? "";
  return `${about.command?.[0]?.split("/").pop() ?? "serve"} (${about.pid})`;
}
