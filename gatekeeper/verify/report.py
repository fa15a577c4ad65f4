"""Opens a session at the witness, fetches its report, and checks the signature."""

from __future__ import annotations

import json
import secrets
from dataclasses import dataclass

from gatekeeper.verify.wire import Attempt, ProbeRequest, ProxyServer, send
from gatekeeper.verify.witness_config import NONCES_PER_SESSION, Arrival, InputError, WitnessConfig


@dataclass(frozen=True)
class WitnessReport:
    arrivals: list[Arrival]
    epoch: str  # This changes if the session was forgotten, even if a replayed `open` revived it.
    gap: str  # This says why the witness may have missed something.
    asked: bool  # A resolver has asked it for the allowed name.
    delegated: bool  # One asked without recursion, as it does after following an NS record.
    unproven: list[str]  # Nothing has ever reached these listeners.


class WitnessSession:
    """Issues the nonces of one verification, and makes its signed calls to the witness."""

    def __init__(self, config: WitnessConfig) -> None:
        self.config = config
        self.id = secrets.token_hex(8)
        self._issued = 0
        self._epoch = ""

    def nonce(self) -> str:
        if self._issued == NONCES_PER_SESSION:
            raise InputError(
                f"one run has room for {NONCES_PER_SESSION} probes: name fewer proxies"
            )
        self._issued += 1
        return f"gk{self.id}{self._issued - 1:03x}"

    def call(
        self, verb: str, target: str, proxy: ProxyServer | None, timeout: float
    ) -> tuple[Attempt, WitnessReport | None]:
        """Sends `open` or `report` under the allowed name, which the filter lets through.

        The answer is signed over a fresh challenge, so an earlier one cannot be replayed.
        """
        config, challenge = self.config, secrets.token_hex(16)
        path = f"/{verb}/{self.id}/{challenge}/{config.sign(verb, self.id, challenge)}"
        name = config.allowed
        attempt = send(
            ProbeRequest(target, config.ports.https, True, name, name, path=path), proxy, timeout
        )
        signature, _, text = attempt.body.decode("latin-1").partition("\n")
        if not config.signed(signature, "answer", self.id, challenge, text):
            if attempt.status == 200:
                attempt.protocol = "200, not signed"
            return attempt, None
        fields = json.loads(text)
        fields["arrivals"] = [Arrival(*arrival) for arrival in fields["arrivals"]]
        if verb == "open":
            self._epoch = fields["epoch"]
        elif fields["epoch"] != self._epoch:
            fields["gap"] = "The witness has forgotten this run: was it restarted?"
        return attempt, WitnessReport(**fields)
