"""An optional secret without a value stays in the policy, but the sandbox gets no placeholder.

Its hosts thus keep refusing other people's credentials, and its source stays hidden.
"""

from collections.abc import Collection
from pathlib import Path

from gatekeeper.broker.saved_login import SavedLogin
from gatekeeper.broker.sources import plain
from gatekeeper.policy import Policy, Secret
from gatekeeper.policy.sources import HANDED_OVER, SubscriptionLogin
from gatekeeper.sandbox.secret_values import FetchedValues, sources_to_fetch


def absent_secrets(policy: Policy, state: Path, fetched: FetchedValues | None = None) -> set[str]:
    """Names the optional secrets without a value. Until it is fetched, a value counts as there."""
    failed = set()
    if fetched is not None:
        failed = {each.name for each in sources_to_fetch(policy) if each.origin not in fetched}
    optional = (secret for secret in policy.secrets.values() if secret.optional)
    return {each.name for each in optional if each.name in failed or _lacks_input(each, state)}


def _lacks_input(secret: Secret, state: Path) -> bool:
    if isinstance(secret.spec, SubscriptionLogin):
        return not SavedLogin(state, secret.spec.url).path.exists()
    inputs = secret.spec.inputs.values() if secret.spec else [secret.source]
    texts = (each for each in inputs if isinstance(each, str) and each != HANDED_OVER)
    return not all(plain(text).known() for text in texts)


def without_secrets(policy: Policy, names: Collection[str]) -> Policy:
    """Returns the policy from which the sandbox's variables and login files are made."""
    if not names:
        return policy
    secrets = [secret for name, secret in policy.secrets.items() if name not in names]
    return Policy(policy.allow, policy.deny, secrets)
