"""AWS Signature Version 4. The sandbox signs with placeholder keys, and the gate signs again.

The secret key never travels, so there is nothing to swap. The placeholder's key ID says whose
request it is; the sandbox's own signature adds nothing to that, and is thrown away.
"""

import hmac
import posixpath
import re
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple
from urllib.parse import quote_from_bytes, unquote_to_bytes

from gatekeeper.broker.placeholders import Keyring
from gatekeeper.exchange.bodies import FormField
from gatekeeper.exchange.credentials import unescape
from gatekeeper.exchange.message import Fields, Headers, RequestHead, pack, unpack
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import Position, Secret, Site
from gatekeeper.policy.secret import AWS_CREDENTIAL_ISSUERS
from gatekeeper.reasons import Reason

_ALGORITHM = b"AWS4-HMAC-SHA256"
_KEY_ID = re.compile(rb"AWS(?:4-[\w-]+ +Credential=| +)(\w+)").match
_AUTHORIZATION = re.compile(
    _ALGORITHM + rb" +Credential=\w+/\d{8}/([a-z0-9-]{1,64})/([\w-]{1,64})/aws4_request, *"
    rb"SignedHeaders=([^\s,]+), *Signature=[0-9a-f]{64}"
).fullmatch
# With these declared hashes, the body's bytes do not depend on the key.
_PAYLOAD = re.compile(
    rb"[0-9a-fA-F]{64}|UNSIGNED-PAYLOAD|STREAMING-UNSIGNED-PAYLOAD-TRAILER"
).fullmatch
_PRESIGNED = (b"x-amz-credential", b"awsaccesskeyid")
# These headers name an object other than the one in the URL, which alone has been judged.
COPY_HEADERS = (b"x-amz-copy-source", b"x-amz-rename-source")
_REPLACED = (b"authorization", b"x-amz-date", b"x-amz-security-token")
# These may change after signing, on the way to the origin.
_UNSIGNED = frozenset(b"connection expect keep-alive te trailer transfer-encoding upgrade".split())
# These services take a path as an object's name, which is not normalised and is encoded once.
_S3 = frozenset(b"s3 s3express s3-object-lambda s3-outposts".split())
_REVEALS = Position("sigv4", "reveal_credentials")


class SigningKey(NamedTuple):
    """The real keys, and the time to sign with."""

    key_id: bytes
    secret_key: bytes
    session_token: bytes
    time: datetime  # It is in UTC.


class Signing(NamedTuple):
    """What a request asks to have signed."""

    secret: Secret
    region: bytes
    service: bytes
    names: frozenset[bytes]  # The client signed these headers.
    payload: bytes | None  # Without a declared hash, the body has to be held and hashed.
    copies: bool

    def check(self, site: Site) -> None:
        """Raises a Refusal unless the secret, as `site` now has it, may sign this."""
        name = self.secret.name
        secret = next((each for each in site.secrets if each.name == name), None)
        region, service = self.region.decode(), self.service.decode().lower()
        if secret is None:
            cause = "may not go here"
        elif Position("sigv4", f"{region}/{service}") not in secret.positions:
            cause = f"may not sign for {service} in {region}"
        elif service in AWS_CREDENTIAL_ISSUERS and _REVEALS not in secret.positions:
            cause = f"needs `reveal_credentials: true` for {service}, which hands out real ones"
        elif self.copies and Position("sigv4", "copy") not in secret.positions:
            cause = (
                "needs `copy: true` to copy or rename, which reaches any object that the key can"
            )
        else:
            return
        raise Refusal(Reason.SECRET_OUT_OF_SCOPE, f"{name} {cause}", rule=self.secret.where)

    def sign(self, request: RequestHead, body: bytes | None, login: SigningKey) -> Fields:
        """Returns the signed fields of a request that is otherwise ready for the wire."""
        stamp = login.time.strftime("%Y%m%dT%H%M%SZ").encode()
        headers = [pair for pair in unpack(request.fields) if pair[0].lower() not in _REPLACED]
        headers.append((b"X-Amz-Date", stamp))
        if login.session_token:
            headers.append((b"X-Amz-Security-Token", login.session_token))
        signed = self._signed(headers)
        path, _, query = request.target.partition(b"?")
        canonical = [
            request.method,
            _path(path, self.service),
            _query(query),
            b"".join(b"%b:%b\n" % (name, b",".join(values)) for name, values in signed.items()),
            names := b";".join(signed),
            self.payload or _hash(body or b""),
        ]
        scope = [stamp[:8], self.region, self.service, b"aws4_request"]
        text = b"\n".join([_ALGORITHM, stamp, b"/".join(scope), _hash(b"\n".join(canonical))])
        key = b"AWS4" + login.secret_key
        for part in (*scope, text):
            key = hmac.digest(key, part, "sha256")
        parts = (_ALGORITHM, b"/".join([login.key_id, *scope]), names, key.hex().encode())
        authorization = b"%b Credential=%b, SignedHeaders=%b, Signature=%b" % parts
        return pack([*headers, (b"Authorization", authorization)])

    def _signed(self, headers: Headers) -> dict[bytes, list[bytes]]:
        found: dict[bytes, list[bytes]] = {}
        for name, value in headers:
            name = name.lower()
            if name == b"host" or name.startswith(b"x-amz-") or name in self.names:
                found.setdefault(name, []).append(b" ".join(value.split()))
        return dict(sorted(found.items()))


def signer(keyring: Keyring, authorization: bytes) -> Secret | None:
    """Returns the secret whose placeholder key signed this, in any of AWS's schemes."""
    found = _KEY_ID(authorization)
    return keyring.signers.get(found[1]) if found else None


def recognise(
    keyring: Keyring, site: Site, request: RequestHead, logins: list[bytes], query: list[FormField]
) -> Signing | None:
    """Returns None if no placeholder key signed the request.

    `logins` are its Authorization values.
    """
    for key, value, _ in query:
        if key.lower() in _PRESIGNED and (secret := keyring.signers.get(value.partition(b"/")[0])):
            raise _unsupported(secret, "a presigned URL; make the call through the SDK")
    secret = next(filter(None, (signer(keyring, login) for login in logins)), None)
    if secret is None:
        return None
    if logins[0].startswith(b"AWS4-ECDSA"):
        raise _unsupported(secret, "SigV4a; use a regional endpoint")
    if len(logins) > 1 or not (parts := _AUTHORIZATION(logins[0])):
        raise _unsupported(secret, "anything but one well-formed SigV4 Authorization header")
    headers = [(name.lower(), value) for name, value in unpack(request.fields)]
    declared = [value for name, value in headers if name == b"x-amz-content-sha256"]
    if declared and not _PAYLOAD(b",".join(declared)):
        what = "signed chunks or events; have the client send an unsigned payload"
        raise _unsupported(secret, what)
    # S3 takes its headers from the query too.
    given = (*(name for name, _ in headers), *(key.lower() for key, _, _ in query))
    copies = any(name.replace(b"_", b"-") in COPY_HEADERS for name in given)
    names = frozenset(parts[3].lower().split(b";")) - _UNSIGNED
    signing = Signing(secret, parts[1], parts[2], names, declared[0] if declared else None, copies)
    signing.check(site)
    return signing


def _unsupported(secret: Secret, what: str) -> Refusal:
    return Refusal(Reason.SIGNATURE_UNSUPPORTED, what, rule=secret.where)


def _hash(data: bytes) -> bytes:
    return sha256(data).hexdigest().encode()


def _encode(text: bytes, safe: str = "") -> bytes:
    return quote_from_bytes(text, safe).encode()


def _path(path: bytes, service: bytes) -> bytes:
    if service in _S3:
        return b"/".join(_encode(unquote_to_bytes(segment)) for segment in path.split(b"/"))
    normal = posixpath.normpath(b"/" + path.lstrip(b"/"))
    return _encode(normal + b"/" if path.endswith(b"/") and normal != b"/" else normal, "/")


def _query(query: bytes) -> bytes:
    pairs = (pair.partition(b"=")[::2] for pair in query.split(b"&") if pair)
    encoded = sorted((_encode(unescape(key)), _encode(unescape(value))) for key, value in pairs)
    return b"&".join(map(b"=".join, encoded))
