"""The signals that stop a gate's process."""

import asyncio
import signal


class StopSignals:
    """The first signal drains the gate, and a second one ends what is still open."""

    def __init__(self, *numbers: signal.Signals) -> None:
        self.stop, self.hurry = asyncio.Event(), asyncio.Event()
        for number in numbers:
            asyncio.get_running_loop().add_signal_handler(number, self._on_signal)

    def stop_at_once(self) -> None:
        self.stop.set()
        self.hurry.set()

    def _on_signal(self) -> None:
        (self.hurry if self.stop.is_set() else self.stop).set()
