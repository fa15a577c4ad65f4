"""Git's smart HTTP (gitprotocol-http) and the LFS batch API, and refusals that git shows."""

import json

from gatekeeper.exchange.protocols.push import Push
from gatekeeper.exchange.protocols.strict import Found, Head, Unreadable, load_json, text_at
from gatekeeper.exchange.refusal import Refusal
from gatekeeper.policy import actions
from gatekeeper.policy.actions import Actions

_LFS = "application/vnd.git-lfs+json"
_FOR_A_PUSH = b"service=git-receive-pack"
_BAND_BYTES = 995  # A packet of this size fits either kind of side band.
_CAPABILITIES = (
    b"report-status delete-refs side-band-64k quiet atomic ofs-delta push-options "
    b"push-cert=gatekeeper object-format=sha1 object-format=sha256"
)


def read_head(head: Head) -> Found | None:
    """Returns the request's actions, or None when only its body can tell."""
    endpoint = actions.git_endpoint(head.method, head.path)
    if endpoint is None:
        raise Unreadable("it is not a request of git's smart HTTP")
    if endpoint == actions.REFS:
        head.require_no_body()
        if head.query == _FOR_A_PUSH:
            return Found((actions.GIT_HANDSHAKE,), _advertise_nothing)
        if head.query in (b"service=git-upload-pack", b""):
            return Found((actions.FETCH,))
    if head.query:
        raise Unreadable("its query is not one that git sends")
    if endpoint in (actions.LFS_BATCH, actions.LFS_LOCKS):
        head.require_json(_LFS)
        return Found((actions.UPLOAD,), _lfs_error) if endpoint == actions.LFS_LOCKS else None
    head.require_type(f"application/x-{endpoint[1:]}-request")
    if endpoint == actions.FETCHING:
        return Found((actions.FETCH,))
    if head.codings not in ([], [b"gzip"], [b"x-gzip"]):
        raise Unreadable("it is compressed, and not with gzip")
    return None


def read_body(head: Head, body: bytes) -> Found:
    action = "lfs:" + text_at(load_json(body), "operation")
    if action not in (actions.DOWNLOAD, actions.UPLOAD):
        raise Unreadable("its operation is neither download nor upload")
    return Found((action,), _lfs_error)


def _advertise_nothing(refusal: Refusal) -> None:
    """Answers as an empty repository, so that git names its refs and each can be rejected."""
    nothing = _packet(b"%b capabilities^{}\0%b\n" % (b"0" * 40, _CAPABILITIES))
    listing = b"%b0000%b0000" % (_packet(b"# service=git-receive-pack\n"), nothing)
    refusal.reply(200, "application/x-git-receive-pack-advertisement", listing)


def _lfs_error(refusal: Refusal) -> None:
    refusal.reply(403, _LFS, json.dumps({"message": refusal.text}).encode())


def reject(refusal: Refusal, push: Push, at_fault: Actions) -> None:
    if (body := rejection(refusal, push, at_fault)) is not None:
        refusal.reply(200, "application/x-git-receive-pack-result", body)


def rejection(refusal: Refusal, push: Push, at_fault: Actions) -> bytes | None:
    """Returns the report of a server whose hook has declined every ref, if the client reads one."""
    wanted = push.capabilities.split()
    if push.refs and b"report-status" not in push.capabilities:
        return None
    blamed = push.refs.keys() & at_fault or push.refs.keys()
    report = [_packet(b"unpack ok\n")]
    for action, ref in push.refs.items():
        why = refusal.reason if action in blamed else "another ref of this push is refused"
        report.append(_packet(f"ng {ref} gatekeeper: {why}\n".encode()))
    body = b"".join(report) + b"0000" if push.refs else b""
    if b"side-band-64k" in wanted or b"side-band" in wanted:
        body = _band(b"\2", refusal.text.encode()) + _band(b"\1", body) + b"0000"
    return body


def _packet(data: bytes) -> bytes:
    return b"%04x%b" % (len(data) + 4, data)


def _band(band: bytes, data: bytes) -> bytes:
    starts = range(0, len(data), _BAND_BYTES)
    return b"".join(_packet(band + data[at : at + _BAND_BYTES]) for at in starts)
