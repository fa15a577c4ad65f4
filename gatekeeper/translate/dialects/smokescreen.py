"""Stripe's smokescreen has a rule for each service, and global lists behind those."""

from gatekeeper.translate.parsers import from_yaml
from gatekeeper.translate.settings import Setting
from gatekeeper.translate.vendor_policy import VendorPolicy


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(from_yaml, "global_deny_list global_allow_list").needs("default services")
    root.ignore("version", because="there is only one")
    rule = _choose_rule(vendor, root)
    for other in (root["default"], *root["services"].items()):
        if other is not rule:
            other.ignore(because="only the chosen rule applies")
    rule.ignore("name project", because="they are labels")
    rule.ignore("allowed_external_proxies", because="it only opens further proxies")
    vendor.hosts(rule["allowed_domains"].items(), True)
    vendor.hosts(root["global_deny_list"].items(), False)
    vendor.hosts(root["global_allow_list"].items(), True)
    if rule["action"].word("enforce", "report", "open") != "enforce":
        vendor.allow_everything_else(rule["action"], "The action is not enforce")
    for item in rule["mitm_domains"].items():
        item.ignore("detailed_http_logs detailed_http_logs_full_headers", because="they only log")
        vendor.headers(item["domain"], item["add_headers"])
    vendor.notes.append("The ACL lacks the server's --deny-range and --deny-address: add those.")


def _choose_rule(vendor: VendorPolicy, root: Setting) -> Setting:
    services: dict[str, Setting] = {}
    for item in root["services"].items():
        if services.setdefault(item["name"].text(), item) is not item:
            item.fail("an earlier service has the same name", "Merge the two.")
    role = vendor.role
    rule = services.get(role) if role else root["default"]
    if role and not rule:
        # To smokescreen, names that differ in case are two services, so an exact match comes first.
        alike = [item for name, item in services.items() if name.lower() == role.lower()]
        rule = alike[0] if len(alike) == 1 else None
    if not rule:
        listed = ", ".join(services) or "none"
        root.fail("choose a service with --role", f"This file has: {listed}.")
    if services and not role:
        vendor.notes.append("This is the default rule. --role chooses one of the services.")
    return rule
