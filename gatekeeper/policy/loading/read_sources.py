"""Reads a secret's `from:`."""

import re
import shlex
from collections.abc import Callable
from functools import partial

from gatekeeper.policy.errors import Invalid
from gatekeeper.policy.labels import LABEL_REFERENCE
from gatekeeper.policy.loading.document import Node
from gatekeeper.policy.loading.params import NAME
from gatekeeper.policy.loading.reader import Reader, one_of
from gatekeeper.policy.names import format_authority, is_loopback
from gatekeeper.policy.sources import (
    DEFAULT_REFRESH,
    GITHUB_API,
    HANDED_OVER,
    SSH_AGENT,
    AwsSecret,
    Command,
    GitHubApp,
    Google,
    OAuth2,
    Origin,
    Spec,
    SubscriptionLogin,
    VaultPath,
    takes_handed_over,
)
from gatekeeper.policy.targets import DEFAULT_PORT, parse_target

# Each kind of source is named by one key, and these other keys may stand beside it.
SOURCE_KEYS = {
    "command": "field refresh timeout uses".split(),
    "vault": "path field namespace token role secret_id jwt auth_mount refresh".split(),
    "aws_secret": "region field url key_id secret_key session_token refresh".split(),
    "oauth2": (
        "client_id client_secret refresh_token client_auth scopes audience resource refresh"
    ).split(),
    "login": [],
    "google": "scopes subject".split(),
    "github_app": "private_key repos permissions url".split(),
}
_MAX_REPOS = 500  # This is GitHub's limit for one token.
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600}
_SHELL = re.compile(r"[|&;<>]+|\d>.*|\$[A-Za-z_(].*|`.*").fullmatch


def variable(text: str) -> str:
    if not NAME.fullmatch(text):
        raise Invalid("this is not the name of a variable", "Use letters, digits and '_'.")
    return text


def matching(pattern: str, what: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise Invalid(f"this is not {what}")
        return text

    return parse


region = matching(r"[a-z0-9-]{1,64}", "a region, such as eu-west-1")
_text = matching(r"[^\x00-\x1f\x7f]+", "one line of text")


class MappingReader:
    """Reads one mapping's values. A missing or bad value is recorded, and reads as empty."""

    def __init__(self, reader: Reader, node: Node, what: str, keys: list[str]) -> None:
        self.reader, self.node, self.what = reader, node, what
        self.fields = reader.mapping(node, what, keys)

    def need(self, *keys: str) -> None:
        for key in keys:
            if isinstance(self.node.value, dict) and not (
                key in self.fields and self.fields[key].value
            ):
                self.reader.problem(self.node, f"{self.what} needs {key}:")

    def text(self, key: str, parse: Callable[[str], str] = _text) -> str:
        return self.reader.value(self.fields.get(key), parse) or ""

    def texts(self, key: str, parse: Callable[[str], str] = _text) -> tuple[str, ...]:
        return tuple(sorted(set(self.reader.limit(self.fields, key, parse) or ())))

    def seconds(self, key: str, default: int, most: int = 86400) -> int:
        return self.reader.value(self.fields.get(key), partial(_seconds, most)) or default

    def source(self, key: str) -> Origin:
        """Reads a source that supplies an input of another source, such as its login."""
        origin = read_source(self.reader, self.fields.get(key))
        if origin == SSH_AGENT:
            self.reader.problem(self.fields[key], f"{key}: needs a value, and an agent gives none")
        if origin == HANDED_OVER and key == "refresh_token":
            return origin
        if takes_handed_over(origin) or isinstance(origin, GitHubApp):
            self.reader.problem(self.fields[key], f"{key}: cannot differ between sandboxes")
        return origin


def read_source(reader: Reader, node: Node | None) -> Origin:
    if node is None or not isinstance(node.value, dict):
        return reader.value(node, partial(_short_source, reader)) or ""
    kinds = [kind for kind in SOURCE_KEYS if kind in node.value]
    if len(kinds) != 1:
        fix = f"Write env:NAME or file:PATH with no space, or one of: {', '.join(SOURCE_KEYS)}."
        reader.problem(node, "a source is of exactly one kind", fix)
        return ""
    kind = kinds[0]
    entry = MappingReader(reader, node, f"the source {kind}:", [kind, *SOURCE_KEYS[kind]])
    # The control API may name repositories, but never what the gate runs, reads or calls.
    reader.require_trusted(entry.fields, *(key for key in entry.fields if key != "repos"))
    entry.need(kind)
    return _READERS[kind](entry)


def _short_source(reader: Reader, text: str) -> str:
    kind, _, rest = (part.strip() for part in text.partition(":"))
    if text.lower() in (HANDED_OVER, SSH_AGENT):
        return text.lower()
    if kind.lower() == "env":
        variable(LABEL_REFERENCE.sub("LABEL", rest))
        return f"env:{rest}"
    if kind.lower() == "file":
        return f"file:{reader.path(rest).absolute()}"
    if kind.lower() in SOURCE_KEYS:
        raise Invalid("this source is a mapping", f"Write {{{kind.lower()}: ...}}.")
    # The text is not repeated: it may be the secret itself.
    raise Invalid("this is not a secret's source", "Write env:NAME or file:PATH, never the value.")


def _seconds(most: int, text: str) -> int:
    found = re.fullmatch(r"([0-9]{1,9}) ?([smh]?)", text)
    if not found or not 0 < (seconds := int(found[1]) * _UNITS[found[2]]) <= most:
        raise Invalid(f"this is not a time from 1s to {most}s", "Write 20s, 5m or 1h.")
    return seconds


def _url(text: str) -> str:
    """Parses a service's URL. Errors do not repeat it, since it may hold a password."""
    try:
        scheme, host, ports, path = parse_target(text)
    except Invalid:
        raise Invalid("this is not a URL", "Write https://HOST[:PORT][/PATH], no login.") from None
    scheme = scheme or "https"
    is_web = scheme in ("http", "https")
    if not (is_web and host.is_single) or (ports and ports != ((ports[0][0],) * 2,)):
        raise Invalid("this is not the URL of one server")
    name = str(host).strip("[]")
    if scheme == "http" and not is_loopback(name):
        raise Invalid("credentials travel over http:// on loopback only", "Use https://.")
    authority = format_authority(name, ports[0][0] if ports else DEFAULT_PORT[scheme])
    # Some token endpoints end in a slash, and insist on it.
    slash = "/" if text.endswith("/") and not path.endswith("/") else ""
    return f"{scheme}://{authority.removesuffix(f':{DEFAULT_PORT[scheme]}')}{path}{slash}"


def _token_url(text: str) -> str:
    """A token endpoint's URL may have a query, which has to be kept (RFC 6749 section 3.2)."""
    url, mark, query = text.partition("?")
    if not re.fullmatch(r"[\w.~%=&+:/,-]*", query, re.ASCII):
        raise Invalid("this URL's query is not percent-encoded, or it has a fragment")
    return _url(url) + mark + query


def _command(entry: MappingReader) -> Command:
    reader, node = entry.reader, entry.fields["command"]
    items = reader.items(node)
    if isinstance(node.value, str):
        # The line is split before params are filled in, so that each stays one argument.
        try:
            words = shlex.split(node.value)
        except ValueError:
            words = []
            reader.problem(node, "a quote in this command is not closed")
        if any(map(_SHELL, words)):
            reader.problem(node, "no shell runs this command", "Put it in a script, and name that.")
        items = [Node(word, node.line) for word in words]
    run = [reader.value(item, matching(r"[^\x00]*", "an argument")) or "" for item in items]
    if run and "/" in run[0]:
        run[0] = str(reader.value(items[0], lambda text: reader.path(text).absolute()))
    elif node.value and not (run and run[0]):
        reader.problem(node, "this command names no program")
    uses = entry.texts("uses", partial(_short_source, reader))
    refresh, timeout = entry.seconds("refresh", DEFAULT_REFRESH), entry.seconds("timeout", 20, 300)
    return Command(tuple(run), entry.text("field"), refresh, timeout, uses)


def _vault(entry: MappingReader) -> VaultPath:
    entry.need("path")
    logins = [key for key in VaultPath.parts if key in entry.fields]
    if len(logins) != 1:
        fix = "Add token: env:VAULT_TOKEN, or role: with one of secret_id: and jwt:."
        entry.reader.problem(entry.node, "the source vault: needs exactly one login", fix)
    elif logins != ["token"]:
        entry.need("role")
    return VaultPath(
        entry.text("vault", _url).rstrip("/"),
        entry.text("path").strip("/"),
        entry.text("field"),
        entry.text("namespace"),
        entry.source("token"),
        entry.text("role"),
        entry.source("secret_id"),
        entry.source("jwt"),
        entry.text("auth_mount").strip("/"),
        entry.seconds("refresh", DEFAULT_REFRESH),
    )


def _aws_secret(entry: MappingReader) -> AwsSecret:
    entry.need("region")
    if any(key in entry.fields for key in AwsSecret.parts):
        entry.need("key_id", "secret_key")
    return AwsSecret(
        entry.text("aws_secret"),
        entry.text("region", region),
        entry.text("field"),
        entry.text("url", _url),
        entry.source("key_id"),
        entry.source("secret_key"),
        entry.source("session_token"),
        entry.seconds("refresh", DEFAULT_REFRESH),
    )


def _oauth2(entry: MappingReader) -> OAuth2:
    entry.need("client_id")
    if "refresh_token" not in entry.fields:
        entry.need("client_secret")
    return OAuth2(
        entry.text("oauth2", _token_url),
        entry.text("client_id"),
        entry.source("client_secret"),
        entry.source("refresh_token"),
        entry.text("client_auth", one_of("basic", "post")) or "basic",
        entry.texts("scopes"),
        entry.text("audience"),
        entry.text("resource"),
        entry.seconds("refresh", DEFAULT_REFRESH),
    )


def _login(entry: MappingReader) -> SubscriptionLogin:
    return SubscriptionLogin(entry.text("login", _token_url))


def _google(entry: MappingReader) -> Google:
    entry.need("scopes")
    return Google(entry.source("google"), entry.texts("scopes"), entry.text("subject"))


def _github_app(entry: MappingReader) -> GitHubApp:
    # Without repos and permissions, GitHub would grant all that the installation has.
    entry.need("private_key", "repos", "permissions")
    reader, node = entry.reader, entry.fields.get("permissions")
    repos = entry.texts("repos", matching(r"[\w-]+/(?!\.\.?$)[\w.-]+", "a repository, OWNER/NAME"))
    if len({repo.partition("/")[0].lower() for repo in repos}) > 1 or len(repos) > _MAX_REPOS:
        cause = f"a token covers at most {_MAX_REPOS} repositories, all of one owner"
        reader.problem(entry.fields["repos"], cause, "Use several secrets.")
    permissions = {}
    if node and isinstance(node.value, dict):
        reader.require_trusted(node.value, *node.value)
        for name, level in sorted(node.value.items()):
            permissions[name] = reader.value(level, one_of("read", "write", "admin")) or ""
    elif node and node.value:
        reader.problem(node, "permissions: has to be a mapping", "Write {contents: read}.")
    return GitHubApp(
        entry.text("github_app", matching(r"[\w.]+", "an app's ID or client ID")),
        entry.source("private_key"),
        repos,
        tuple(permissions.items()),
        entry.text("url", _url).rstrip("/") or GITHUB_API,
    )


_READERS: dict[str, Callable[[MappingReader], Spec]] = {
    "command": _command,
    "vault": _vault,
    "aws_secret": _aws_secret,
    "oauth2": _oauth2,
    "login": _login,
    "google": _google,
    "github_app": _github_app,
}
