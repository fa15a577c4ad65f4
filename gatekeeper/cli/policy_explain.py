"""The command `gatekeeper policy explain`."""

from typing import Annotated

import typer

from gatekeeper.cli.options import Exit, Format, Output, print_json, refuse_unused, refusing
from gatekeeper.cli.policy_options import Params, PolicyOptions
from gatekeeper.cli.policy_shared import File
from gatekeeper.policy import Invalid, is_address, parse_request
from gatekeeper.policy.errors import printable
from gatekeeper.policy.loading.read_tests import parse_address
from gatekeeper.policy.render import entry, flow
from gatekeeper.reasons import Reason


def explain(
    file: File,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[METHOD] URL [ACTION...]",
            help="Also wss://host/path, ssh://host/repo, postgres://user@host/db and tcp://host:port."
            " An action is like push:refs/heads/x.",
        ),
    ],
    params: Params = None,
    address: Annotated[
        str | None, typer.Option(metavar="IP", help="What the name resolves to.")
    ] = None,
    foreign: Annotated[
        bool, typer.Option("--foreign-credential", help="It carries someone else's credential.")
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Say what the gate would do with a request, and why. Exit 0 only if it is allowed."""
    from gatekeeper.exchange.described import OfflineJudge
    from gatekeeper.exchange.issued import sealed_fields

    policy = PolicyOptions(file, params).load()
    with refusing(Invalid):
        request = parse_request(" ".join(words))
        if is_address(request.host):
            refuse_unused("when the URL names an address", "--address")
        if request.scheme == "tcp":
            refuse_unused("on tcp://, whose bytes the gate does not read", "--foreign-credential")
        request = request._replace(address=address and parse_address(address), foreign=foreign)
        request, decision, secrets = OfflineJudge(policy).judge(request)
    site = policy.site(request.scheme, request.host, request.port)
    withheld = [secret.name for secret in site.secrets if secret.name not in secrets]
    verdict = decision.outcome
    relayed = site.passthrough or any(rule.opaque for rule in decision.rules)
    inspected = request.scheme != "tcp" and not relayed

    if output is Format.JSON:
        about = {"request": str(request), "verdict": verdict, "reason": decision.reason}
        why = {"rule": decision.rule, "message": decision.message, "fix": decision.fix}
        way = {"inspected": inspected, "forwarded_to": site.forward and str(site.forward)}
        print_json({**about, **why, "secrets": secrets, **way, "policy": policy.digest})
    else:
        rows = [("request", str(request)), ("verdict", verdict)]
        if verdict != "deny":
            rows += [("rule", f"{rule.where}  {flow(entry(rule))}") for rule in decision.rules]
            if site.forward:
                rows.append(("goes to", str(site.forward)))
            rows.append(("secrets", ", ".join(secrets) or "none"))
            if withheld:
                rows.append(("withheld", f"{', '.join(withheld)}: not for this method or path"))
            if sealed := sealed_fields(site, request.method or "GET", request.path):
                rows.append(("sealed", ", ".join(("cookies", *sealed))))
            if not inspected:
                rows.append(("note", "relayed without inspection"))
            if not (address or is_address(request.host)):
                rows.append(
                    ("note", "the gate also checks what the name resolves to: see --address")
                )
        else:
            rows.append(("reason", f"{decision.reason}: {decision.message}"))
            limited = decision.reason == Reason.ACTION_NOT_ALLOWED
            unlisted = decision.write_fix is not None
            if decision.rule:
                rows.append(("nearest" if unlisted or limited else "rule", decision.rule))
            if unlisted and not decision.fix:
                rows.append(("note", "any rule that allows this would allow far more"))
            elif limited and not decision.fix:
                rows.append(("note", "say what it does after the URL, such as tool:NAME"))
            else:
                fix = f"- {decision.fix}" if decision.fix else "no allow rule can"
                rows.append(("to allow", fix))
        for label, text in rows:
            print(f"{label:9} {printable(text)}")
    raise typer.Exit(Exit.HOLDS if decision.allowed else Exit.DOES_NOT_HOLD)
