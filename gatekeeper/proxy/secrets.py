"""Fetches the secret values that an allowed request needs, which `exchange` cannot do itself."""

from datetime import UTC, datetime
from functools import partial

from gatekeeper.broker.aws_keys import login_in
from gatekeeper.broker.certificates import certificate_in
from gatekeeper.broker.sources import Unavailable
from gatekeeper.broker.store import SecretStore
from gatekeeper.exchange.caches import keep_fetched, secret_matcher
from gatekeeper.exchange.issued import to_scrub
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.exchange.request import BodyUse, RequestVerdict
from gatekeeper.exchange.scrub import JoinedMatcher, Matcher, RotatingMatcher
from gatekeeper.exchange.sigv4 import SigningKey
from gatekeeper.exchange.upstream import NO_SECRETS, FetchedSecrets
from gatekeeper.reasons import Reason


def fetch_secrets(store: SecretStore, verdict: RequestVerdict) -> FetchedSecrets:
    """Never blocks. It raises Pending for a value that is on its way, and a Refusal for none."""
    site, credentials = verdict.site, verdict.credentials
    if not (site.secrets and credentials):
        return FetchedSecrets({}) if site.guarded else NO_SECRETS
    if site.secrets_rotate or credentials.has_sealed or verdict.signing or verdict.message_secrets:
        return _fetch(store, verdict)
    fetched: FetchedSecrets | None = verdict.sandbox.fetched.get(credentials)
    if fetched is None:
        fetched = _fetch(store, verdict)
        # Credentials in a target or a body are read anew for each request, so they never recur.
        recurs = not (credentials.in_target or BodyUse.FIELDS in verdict.body_uses)
        if recurs and fetched.certificate is None:  # A certificate's dates are checked each time.
            keep_fetched(verdict.sandbox, site, credentials, fetched, verdict.request.fields)
    return fetched


def _fetch(store: SecretStore, verdict: RequestVerdict) -> FetchedSecrets:
    assert verdict.credentials is not None
    sandbox, at_host = verdict.sandbox, verdict.site.secrets
    values, certificate = {}, None
    for secret in (*verdict.credentials.used.values(), *verdict.message_secrets):
        try:
            values[secret.name] = store.value(sandbox, secret)
        except Unavailable as error:
            refusal = Refusal(Reason.SECRET_UNAVAILABLE, secret.name, rule=secret.where)
            # The cause names the operator's files, so only the log gets it.
            refusal.detail = f"{secret.name}: {error}"
            raise refusal from None
        if secret.is_certificate:
            certificate = certificate_in(values[secret.name])

    # The response must show none of this host's secrets, whichever the request has used.
    known = store.known(sandbox, at_host, fetch=True)
    tokens: tuple[bytes, ...] = ()
    cookies: tuple[bytes, ...] = ()
    if verdict.credentials.has_sealed:
        for text, seal in verdict.credentials.to_open(verdict.keeps_cookies).items():
            if (opened := sandbox.keyring.sealer.open(text)) is None:
                raise Refusal(Reason.SECRET_OUT_OF_SCOPE, rule=seal.secret.where)
            values[text.decode()] = opened[1]
            if text in verdict.credentials.sealed:
                tokens += to_scrub(*opened)
            elif not verdict.prompt_reader:  # A model's answer does not repeat a cookie.
                cookies += to_scrub(*opened)
    matcher: Matcher | None
    if verdict.site.secrets_rotate:
        sent = partial(store.sent, sandbox, at_host)
        matcher = RotatingMatcher(known, sent, partial(secret_matcher, sandbox))
    else:
        matcher = secret_matcher(sandbox, known) if known else None
    if tokens:
        matcher = JoinedMatcher(tokens, matcher, partial(secret_matcher, sandbox))
    if cookies:  # Many change with each response, so their matcher is not kept.
        matcher = JoinedMatcher(cookies, matcher)
    if verdict.signing:
        login = login_in(values[verdict.signing.secret.name])
        return FetchedSecrets(values, matcher, SigningKey(*login, datetime.now(UTC)), certificate)
    return FetchedSecrets(values, matcher, None, certificate)
