"""The options that set up a gate, for every command that starts one."""

from dataclasses import dataclass
from enum import Enum, auto
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from gatekeeper.cli.limit_options import check_limits, is_rotated, parse_limits
from gatekeeper.cli.options import StateDir, Texts, bad_input, option
from gatekeeper.limits import Limits

if TYPE_CHECKING:
    from gatekeeper.server.settings import Settings

DEFAULT_LISTEN = "127.0.0.1:3128"

UpstreamCa = Annotated[
    Path | None, option("upstream-ca", "FILE", "More CA certificates to trust at origins, as PEM.")
]
Advertise = Annotated[
    str | None,
    option("advertise", "URL", "Where the sandbox reaches the gate, if not at --listen."),
]


class GateRole(Enum):
    """What a gate is started as."""

    RUN = auto()
    SINGLE = auto()
    GATEWAY = auto()


@dataclass(frozen=True)
class GateOptions:
    resolver: Annotated[
        str | None,
        option(
            "resolver",
            "ADDRESS[:PORT]",
            "The DNS server to ask. Default: the hosts file, then the system's servers.",
        ),
    ] = None
    upstream_ca: UpstreamCa = None
    upstream_proxy: Annotated[
        str | None, option("upstream-proxy", "URL", "A parent proxy: http:// or socks5://.")
    ] = None
    upstream_proxy_resolves: Annotated[
        bool,
        option(
            "upstream-proxy-resolves",
            None,
            "Give the parent names, not addresses. The address checks are then the parent's job.",
        ),
    ] = False
    state_dir: StateDir = None
    audit_omit_paths: Annotated[
        Texts,
        option(
            "audit-omit-paths", "HOST", "Keep this host's paths out of the log. '*' is every host."
        ),
    ] = None
    otlp: Annotated[
        str | None, option("otlp", "URL", "Also send events to this OpenTelemetry collector.")
    ] = None
    engine: Annotated[
        Literal["express", "mitmproxy"],
        option(
            "engine", None, "Choose mitmproxy to turn the faster parsers for ordinary HTTP/1 off."
        ),
    ] = "express"
    observe: Annotated[
        bool,
        option("observe", None, "Let through what the policy would refuse, and log would_deny."),
    ] = False
    ask: Annotated[
        bool | None,
        typer.Option(
            "--ask/--no-ask",
            envvar="GATEKEEPER_ASK",
            help="Ask a person about what no rule covers. Default: only with a profile.",
        ),
    ] = None
    approval_webhook: Annotated[
        str | None,
        option(
            "approval-webhook",
            "URL",
            "Post a signed notice here for each request that needs approval.",
        ),
    ] = None
    limit: Annotated[
        Texts,
        option(
            "limit",
            "NAME=VALUE",
            "Change a limit, as in idle_timeout=5m. docs/reference/limits.md lists them.",
        ),
    ] = None
    addon: Annotated[
        Texts,
        option(
            "addon",
            "FILE|NAME[@HOST,...]",
            "A mitmproxy addon, for every host or for these: a .py file, record, package- "
            "age, leak-guard, or one of mitmproxy's own.",
        ),
    ] = None
    addon_option: Annotated[
        Texts, option("addon-option", "NAME=VALUE", "Set an option that an addon declares.")
    ] = None

    def settings(
        self, audit_log: Path | None, clients: Texts = None, role: GateRole = GateRole.RUN
    ) -> "Settings":
        from gatekeeper import state
        from gatekeeper.audit.privacy import PathFilter
        from gatekeeper.net.parent import Parent
        from gatekeeper.server.settings import Settings

        proxy, omitted = self.upstream_proxy, self.audit_omit_paths
        if self.upstream_proxy_resolves and not proxy:
            bad_input("--upstream-proxy-resolves needs --upstream-proxy URL")
        try:
            parent = Parent.parse(proxy, self.upstream_proxy_resolves) if proxy else None
        except ValueError as error:
            bad_input(f"--upstream-proxy: {error}")
        try:
            texts = ",".join(clients or ()).replace(",", " ").split()
            networks = tuple(map(ip_network, texts))
        except ValueError as error:
            bad_input(f"--clients takes a range, as in 10.0.0.0/24: {error}")
        try:
            path_filter = PathFilter(omitted) if omitted else None
        except ValueError as error:
            bad_input(f"--audit-omit-paths: {error}")
        if self.addon_option and not self.addon:
            bad_input("--addon-option needs an --addon")
        if self.ask and self.observe:
            bad_input("--observe lets everything through, so --ask would have nothing to ask")
        if self.approval_webhook is not None:
            _check_webhook(self.approval_webhook.strip())
        log = None if str(audit_log) == "-" else audit_log
        limits = parse_limits(self.limit)
        check_limits(
            limits,
            has_addons=bool(self.addon),
            log_rotates=role is GateRole.RUN or is_rotated(log),
            gateway=role is GateRole.GATEWAY,
            drains=role is not GateRole.RUN,
        )
        return Settings(
            state=state.state_dir(self.state_dir),
            resolver=address(self.resolver, "--resolver", 53) if self.resolver else None,
            upstream_ca=self.upstream_ca,
            parent=parent,
            audit_log=log,
            engine=self.engine,
            observe=self.observe,
            ask=bool(self.ask),
            approval_webhook=self.approval_webhook and self.approval_webhook.strip(),
            clients=networks,
            limits=Limits(**limits),
            omit_paths=path_filter,
            otlp=self.otlp and _collector_url(self.otlp.strip()),
            addons=tuple(self.addon or ()),
            addon_options=tuple(self.addon_option or ()),
        )


def _collector_url(text: str) -> str:
    """The URL is not repeated, as it may hold a password."""
    from importlib import import_module
    from urllib.parse import urlsplit

    try:
        url = urlsplit(text)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError
        import_module("gatekeeper.audit.otlp")
    except ValueError:
        bad_input("--otlp takes the URL of an OTLP/HTTP collector, as in http://localhost:4318")
    except ImportError:
        bad_input("--otlp needs the extra otlp. Install gatekeeper with it, as in '.[otlp]'")
    return text if url.path.strip("/") else url._replace(path="/v1/logs").geturl()


def _check_webhook(url: str) -> None:
    """The URL is not repeated, as it may hold a token."""
    from urllib.parse import urlsplit

    from gatekeeper.policy.names import is_loopback

    try:
        parts = urlsplit(url)
        plain_is_safe = parts.scheme == "http" and is_loopback(parts.hostname or "")
        usable = parts.hostname and parts.port != 0 and not parts.username and url.isascii()
        if usable and (parts.scheme == "https" or plain_is_safe):
            return
    except ValueError:
        pass
    bad_input("--approval-webhook takes an https:// URL without a login, or http:// on loopback")


def address(text: str, flag: str, default_port: int | None = None) -> tuple[str, int]:
    """Parse an address and a port. No name is looked up, apart from localhost."""
    host, colon, port = text.strip().rpartition(":")
    if default_port and (not colon or port.endswith("]")):
        host, port = text.strip(), str(default_port)
    host = "127.0.0.1" if host == "localhost" else host
    try:
        if (":" in host and not host.startswith("[")) or not 0 <= int(port) <= 65535:
            raise ValueError
        return str(ip_address(host.strip("[]"))), int(port)
    except ValueError:
        bad_input(f"{flag} takes ADDRESS:PORT, as in 127.0.0.1:3128 or [::]:3128, not {text!r}")
