"""The README's `make run`, from end to end."""

import re

from tests.docs.manual import documented
from tests.docs.reader import reading


def test_make_run_starts_a_gate_and_its_line_to_try_does_what_it_says(tmp_path, pki):
    with reading(tmp_path, pki) as reader:
        reader.take_checkout()
        reader.prepare(
            f"{{ {documented('make run')}\n}} >said 2>&1 &",
            "until grep -qs 'gatekeeper: ready' said; do kill -0 $! || break; sleep 0.05; done",
        )
        said = (reader.work / "said").read_text()
        assert "gatekeeper: ready" in said
        _, output = reader.type(re.search(r"\(cd .*", said)[0])
        assert "200 Status" in output and "host_not_allowed" in output
        assert [(r.method, r["host"]) for r in reader.origin.requests] == [("HEAD", "example.com")]
