"""The work of `policy diff` grows with the number of params, once it has found a widening."""

from typer.testing import CliRunner

from gatekeeper.cli.policy import app
from gatekeeper.review import every_value

POLICY = "params: [a, b, c]\nallow: [{host: a.test, paths: ['/%s/${a}/${b}/${c}']}]"


def test_the_forms_of_several_params_do_not_multiply(tmp_path, monkeypatch):
    compare, calls = every_value.compare, []
    monkeypatch.setattr(every_value, "compare", lambda *both: calls.append(both) or compare(*both))
    for name in "old", "new":
        (tmp_path / name).write_text(POLICY % name)
    result = CliRunner().invoke(app, ["policy", "diff", f"{tmp_path}/old", f"{tmp_path}/new"])
    assert result.exit_code == 1 and "a.test/new/" in result.stdout
    assert 3 < len(calls) < 30
