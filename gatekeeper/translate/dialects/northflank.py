"""Northflank has a list of allowed destinations, whose exact meaning is unconfirmed."""

from gatekeeper.policy.targets import ANY_HOST
from gatekeeper.translate.model import AclEntry, ExportedAcl
from gatekeeper.translate.parsers import from_json, to_json
from gatekeeper.translate.vendor_policy import VendorPolicy


def read(vendor: VendorPolicy) -> None:
    root = vendor.parse(from_json, "allowTo")
    spec = root.inside("spec", beside="they are labels")
    spec.ignore("restrictions", because="it chooses the workloads that the policy applies to")
    egress = (spec["egress"] if spec.has("egress") else spec).needs("denyAll allowTo")
    if egress is not spec:
        spec.ignore("ingress", because="it is about traffic into the sandbox")
    uncertainty = "how Northflank applies allowTo is unconfirmed"
    vendor.hosts(egress["allowTo"].items(), True, uncertainty=uncertainty)
    if not egress["denyAll"].flag():
        uncertainty = "what Northflank allows without denyAll is unconfirmed"
        vendor.add(AclEntry(True, ANY_HOST, uncertainty=uncertainty, where=egress.where))
    for value in (egress["allowToTags"], egress["allowToProjects"]):
        if value.items():
            message = "the file does not name these hosts"
            vendor.report_loss(value, message, "a request to such a workload")


def write(acl: ExportedAcl) -> str:
    egress = {"denyAll": True, "allowTo": acl.hosts(True)}
    return to_json({"name": "gatekeeper", "spec": {"egress": egress}})
