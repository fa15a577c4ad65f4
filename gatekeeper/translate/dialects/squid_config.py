"""Reads squid.conf and the files that it names, and says which directives can refuse a request."""

import re
from collections.abc import Iterator
from glob import glob
from pathlib import Path
from typing import NamedTuple

from gatekeeper.translate.parsers import read_text
from gatekeeper.translate.settings import Setting, fail

MAX_FILES = 256

_WORD = re.compile(r'"[^"]*"|\S+')
_OLDER_NAMES = {
    "ascii_port": "http_port",
    "http_access2": "adapted_http_access",
    "redirect_program": "url_rewrite_program",
    "icap_access": "adaptation_access",
    "header_access": "request_header_access",
}

# A request has to pass http_access and each of these.
FURTHER_ACCESS_LISTS = ("adapted_http_access", "miss_access", "http_reply_access")

# These may refuse a request for reasons that the file does not show, or that no policy can state.
MAY_REFUSE = {
    "url_rewrite_program": "Squid's url_rewrite_program may refuse it",
    "adaptation_access": "Squid's ICAP or eCAP service may refuse it",
    "cache_peer": "Squid's cache_peer may refuse it",
    "never_direct": "Squid's never_direct may leave it no route",
    "request_body_max_size": "a policy has no request_body_max_size",
    "reply_body_max_size": "a policy has no reply_body_max_size",
}

CHANGES_HEADERS = re.compile(r"(?:request_|reply_)?header_(?:access|add|replace)")

# These are the beginnings of all the other directives, by the reason why they close no host.
_HARMLESS = {
    "They are about the cache": "cache no_cache store send_hit memory_ maximum_ minimum_ max_stale"
    " refresh_ quick_abort read_ahead range_offset negative_ positive_ vary_ collapsed_ digest_"
    " shared_ offline_mode reload_into paranoid_ diskd_ unlinkd_",
    "They are about logs, error pages and monitoring": "log access_log stats_ debug_ buffered_logs"
    " strip_query client_netmask client_db netdb_ mime_ err email_ mail_ deny_info icon_ short_icon"
    " global_internal snmp_ high_ note tls_key_log",
    "They set up the process": "workers cpu_ hopeless_ pid_ coredump_ chroot umask max_ sleep_"
    " shutdown_ visible_hostname unique_hostname hostname_ httpd_ http_accel loadable_ windows_"
    " pinger_",
    "They identify the client, which --role stands for": "auth external_acl_type ident_ eui_ acl_"
    " follow_x_ proxy_protocol_ spoof_ tproxy_",
    "They are about neighbouring caches": "icp_ htcp_ wccp mcast_ udp_ incoming_ min_ neighbor_"
    " dead_peer peer_ query_icmp test_reach background_ping announce_ as_whois always_direct"
    " prefer_direct nonhierarchical_ hierarchy_",
    "They tune connections": "tcp_ client half_closed server_ pconn_ persistent_ connect_ forward"
    " read_ write_ request_timeout request_start_ happy_ pipeline_ retry_ detect_ accept_filter"
    " delay_ response_delay mark_ qos_ ftp_ balance_",
    "They set up TLS or a helper": "ssl tls_ url_rewrite_ redirect icap_ ecap_ adaptation_",
    "They say how names are resolved": "dns_ hosts_file append_domain ipcache_ fqdncache_"
    " ignore_unknown_",
    "They are about the syntax of HTTP": "via relaxed_ uri_ check_hostnames allow_underscore"
    " host_verify_ broken_ force_request_ request_entities request_header_max reply_header_max"
    " on_unsupported_ http_upgrade_",
}
HARMLESS_PREFIXES = tuple(" ".join(_HARMLESS.values()).split())


class Directive(NamedTuple):
    name: str
    words: list[str]
    where: str


def read_directives(text: str, file: Path, seen: list[Path]) -> Iterator[Directive]:
    """Yields the directives in order, with each include replaced by its file's."""
    for where, (name, *words) in _lines(text, file):
        name = name.lower()
        if name in ("if", "else"):
            fail(where, "this depends on a condition", "Keep the branch that applies.")
        if name != "include":
            yield Directive(_OLDER_NAMES.get(name, name), words, where)
            continue
        for word in words:
            pattern = str(file.parent / word.strip('"'))
            for path in map(Path, sorted(glob(pattern)) if "*" in word else [pattern]):
                seen.append(path)
                if len(seen) > MAX_FILES:
                    fail(where, f"the includes form a cycle, or are more than {MAX_FILES}")
                yield from read_directives(read_text(path), path, seen)


def read_values(where: str, words: list[str], folder: Path) -> Iterator[Setting]:
    """Yields an ACL's values. A word in quotes names a file that lists more of them."""
    for word in words:
        if word.startswith('"'):
            path = folder / word.strip('"')
            for line, listed in _lines(read_text(path), path):
                yield from (Setting(item, line) for item in listed)
        elif not word.startswith(("-", "+")):
            yield Setting(word, where)


def _lines(text: str, file: Path) -> Iterator[tuple[str, list[str]]]:
    continued = ""
    for number, line in enumerate([*text.splitlines(), ""], 1):
        line = continued + re.sub(r"(?:^|\s)#.*", "", line).strip()
        continued = line[:-1] + " " if line.endswith("\\") else ""
        if line.strip() and not continued:
            yield f"{file}:{number}", _WORD.findall(line)
