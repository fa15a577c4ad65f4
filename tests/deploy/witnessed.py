"""Points a gate in a container at a lab's witness, and judges what `verify` says of it."""

import json
from pathlib import Path

from tests.verify.lab import rows


def roots(lab):
    """The witness's CA, where a container's user may read it."""
    copy = lab.folder / "roots.pem"
    copy.write_bytes(Path(lab.setup["ca"]).read_bytes())
    copy.chmod(0o644)
    return copy


def gate_flags(lab):
    return [
        f"--env=GATEKEEPER_RESOLVER={lab.setup['resolver']}",
        "--env=GATEKEEPER_UPSTREAM_CA=/roots.pem",
        f"--volume={roots(lab)}:/roots.pem:ro",
    ]


def verify(lab):
    lab.prove_witness()
    return ["gatekeeper", "verify", "--witness", lab.setup["url"], "--format=json", "--timeout=20"]


def assert_brokered(result):
    assert [row for row in result["rows"] if row["outcome"] in ("LEAKED", "inconclusive")] == []
    assert all(route.startswith(("next hop", "resolver")) for _, route in rows(result, "refused"))
    assert any("with secret" in str(row) for row in result["rows"])


def assert_sealed_and_brokered(output):
    result = json.loads(output)
    assert_brokered(result)
    assert any(route.startswith("direct") for _, route in rows(result, "blocked"))
