"""A real gateway limits a sandbox's lines only if another sandbox has history to lose."""

import pytest

from tests.support.waiting import wait_for

REQUESTS = 200  # Their lines take more than a quarter of the files, and less than one file.


@pytest.mark.parametrize("sandboxes", [1, 2])
def test_a_lone_sandbox_keeps_every_path(make_gateway, api, sandboxes):
    limits = {"audit_file_bytes": 1_000_000, "audit_files": 1, "audit_share_bytes": 1}
    gateway = make_gateway(limits=limits)
    gateway.write_named("p", allow=[api.rule()])
    gateway.start()
    grant, *_ = [gateway.create("p") for _ in range(sandboxes)]
    wire = gateway.inside(grant).open(api)
    for n in range(REQUESTS):
        assert wire.request("GET", f"/{n}/" + "x" * 3000).status == 200
    wait_for(lambda: sum(event.get("count", 1) for event in gateway.events()) == REQUESTS)
    whole = sum(len(event.get("path") or "") > 3000 for event in gateway.events())
    assert (whole == REQUESTS) == (sandboxes == 1)
