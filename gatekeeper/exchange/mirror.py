"""Rewrites a request that `forward:` sends to a mirror in place of the host that it names."""

from urllib.parse import unquote_to_bytes

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.exchange import credentials, sigv4
from gatekeeper.exchange.credentials import Credential, credential_keys, plain_key
from gatekeeper.exchange.message import RequestHead, pack, unpack
from gatekeeper.policy import Site
from gatekeeper.policy.forward import Forward

_SIGNATURES = (b"x-amz-signature=", b"x-amz-security-token=", b"x-goog-signature=")


def drop_credentials(request: RequestHead, keyring: Keyring, site: Site) -> None:
    """Takes out, in place, what the client meant for the host that it named.

    A placeholder stays if its secret is the mirror's. It also stays if its secret is neither's,
    to be refused as it would be anywhere.
    """

    def stays(found: Credential) -> bool:
        meant = [s for _, s in found.ours if s in site.withheld and s not in site.secrets]
        return bool(found.ours) and not found.foreign and not meant

    def header_stays(name: bytes, value: bytes) -> bool:
        if name.replace(b"_", b"-") not in names:
            return True
        if name == b"authorization" and (signer := sigv4.signer(keyring, value)):
            return signer in site.secrets
        return stays(credentials.in_header(keyring, name, value))

    def pair_stays(pair: bytes) -> bool:
        return all(
            plain_key(key) not in keys or stays(credentials.read(keyring, "query", "", value))
            for key, value, _ in credentials.pairs(pair)
        ) and not unquote_to_bytes(pair).lower().startswith(_SIGNATURES)

    names, keys = keyring.credential_headers | {b"cookie"}, credential_keys(keyring)
    headers = unpack(request.fields)
    request.fields = pack((key, text) for key, text in headers if header_stays(key.lower(), text))
    path, _, query = request.target.partition(b"?")
    if not all(map(pair_stays, pairs := query.split(b"&"))):
        kept = b"&".join(pair for pair in pairs if pair_stays(pair))
        request.target = path + b"?" + kept if kept else path


def readdress(request: RequestHead, forward: Forward) -> None:
    host = forward.authority.encode()
    headers = unpack(request.fields)
    request.fields = pack((key, host if key.lower() == b"host" else text) for key, text in headers)
    request.target = forward.base.encode() + request.target
