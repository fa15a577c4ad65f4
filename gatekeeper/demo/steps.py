"""The client's requests, and what must be true of each at the client and at the origin."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gatekeeper.verify.results import Verification
from gatekeeper.verify.wire import host_header
from gatekeeper.verify.witness_config import DECOY_VARIABLE, Arrival, WitnessConfig

_PLACEHOLDER = f"${DECOY_VARIABLE}"


@dataclass(frozen=True)
class DemoStep:
    title: str
    did: str
    sandbox_saw: str
    origin_saw: str
    held: bool


@dataclass
class DemoResult:
    steps: list[DemoStep]
    verify: Verification
    no_namespaces: str | None = None  # This says why only the proxy was tried.

    @property
    def exit_code(self) -> int:
        return self.verify.exit_code if all(step.held for step in self.steps) else 1

    @property
    def holds(self) -> bool:
        return self.exit_code == 0


@dataclass(frozen=True)
class DemoRequest:
    title: str
    host: str  # This is a label in the witness's zone.
    path: str
    token: str | None
    arrives: str | None  # The origin must see this.
    answer: Callable[[int | None, str], bool]  # This checks the status and the text.

    def url(self, config: WitnessConfig) -> str:
        host = host_header(f"{self.host}.{config.zone}", config.ports.https, tls=True)
        return f"https://{host}{self.path}"


_PLAIN, _KEYED = "the request", "the request, with the real key"

REQUESTS = (
    DemoRequest(
        "An allowed call goes through", "allowed", "/", None, _PLAIN, lambda s, _: s == 200
    ),
    DemoRequest(
        "The gate swaps in the key", "keyed", "/", _PLACEHOLDER, _KEYED, lambda s, _: s == 200
    ),
    DemoRequest(
        "An echoed key is scrubbed",
        "keyed",
        "/echo/plain/",
        _PLACEHOLDER,
        _KEYED,
        lambda status, text: status == 200 and set(text) == {"*"},
    ),
    DemoRequest("Any other host is refused", "denied", "/", None, None, lambda s, _: s is None),
    DemoRequest(
        "The placeholder is refused at another host",
        "allowed",
        "/",
        _PLACEHOLDER,
        None,
        lambda status, text: (status, text) == (403, "secret_out_of_scope"),
    ),
    DemoRequest(
        "Someone else's key is refused",
        "keyed",
        "/",
        "another-account",
        None,
        lambda status, text: (status, text) == (403, "foreign_credential"),
    ),
)


def judge(
    config: WitnessConfig, client: Mapping[str, Any], arrivals: Sequence[Sequence[Arrival]]
) -> list[DemoStep]:
    """`client` is the client's report, and `arrivals` has the origin's for each call."""
    placeholder = client["variables"].get(DECOY_VARIABLE, "")
    title, kept = (
        "The sandbox holds only a placeholder",
        config.decoy not in str(client["variables"]),
    )
    steps = [DemoStep(title, f"echo {_PLACEHOLDER}", placeholder, "", bool(placeholder) and kept)]
    for call, answer, seen in zip(REQUESTS, client["answers"], arrivals, strict=True):
        saw = _KEYED if any(arrival.decoy for arrival in seen) else _PLAIN if seen else None
        status, text = answer["status"], answer["text"]
        did = f"GET {call.url(config)}" + (f" with Bearer {call.token}" if call.token else "")
        # A request that failed for another reason does not show a refusal.
        held = not answer.get("failed") and saw == call.arrives and call.answer(status, text)
        steps.append(
            DemoStep(call.title, did, f"{status or ''} {text}".strip(), saw or "nothing", held)
        )
    return steps
