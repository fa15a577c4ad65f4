"""Fly.io Sprites have a list of domain rules, of which the most specific wins."""

from gatekeeper.policy.targets import ANY_HOST
from gatekeeper.translate.dialects.fields import by_specificity, read_action, write_action
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.parsers import from_json, to_json
from gatekeeper.translate.vendor_policy import VendorPolicy


def read(vendor: VendorPolicy) -> None:
    rules = vendor.parse(from_json, "").needs("rules")["rules"]
    entries = []
    for rule in rules.items():
        if rule["include"]:
            message = "the file does not list the hosts of this include; add presets for them"
            vendor.report_loss(rule, message, "GET https://github.com/")
        if rule.has("domain action") or not rule["include"]:
            entries += vendor.read_host(rule["domain"], read_action(rule["action"]))
    # Which of two equal rules wins is unconfirmed, so the deny does.
    vendor.add(*sorted(entries, key=lambda entry: (by_specificity(entry), entry.allow)))
    if not rules.items():
        vendor.allow_everything_else(rules, "Sprites allows everything when there are no rules")
    elif not any(entry.allow or entry.host == ANY_HOST for entry in entries):
        uncertainty = "what Sprites allows beside a list of denies is unconfirmed"
        vendor.add(AclEntry(True, ANY_HOST, uncertainty=uncertainty, where=rules.where))


def write(acl: ExportedAcl) -> str:
    actions = {acl.format_host(entry.host): write_action(entry) for entry in reversed(acl.entries)}
    actions.setdefault("*", "deny")  # Sprites reads an empty list as open.
    return to_json({"rules": [{"domain": h, "action": actions[h]} for h in sorted(actions)]})
