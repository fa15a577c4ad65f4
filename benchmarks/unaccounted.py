"""The gatekeeper command with its accounts switched off, to measure what they cost."""

from gatekeeper.audit.recorder import Recorder
from gatekeeper.cli.main import main
from gatekeeper.net.shares import Account, Scheduler

_account = Scheduler.account


def _unshared_account(scheduler: Scheduler, owner: object, has_neighbours: bool = True) -> Account:
    return _account(scheduler, owner, False)


if __name__ == "__main__":
    Scheduler.account = _unshared_account
    Recorder.share_between_sandboxes = lambda *_: None
    main()
