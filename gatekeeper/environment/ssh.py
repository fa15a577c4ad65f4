"""Leads git's `ssh` to the gate, and has it trust the host keys that the gate's CA certifies."""

import shlex
from collections.abc import Iterable
from pathlib import PurePath

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

KNOWN_HOSTS, CONNECT = "ssh_known_hosts", "ssh-connect"

# ssh cannot use a proxy by itself, and bash is in more images than netcat is. The proxy's URL may
# hold a sandbox's token, so it is taken from the environment.
_CONNECT_SCRIPT = rb"""# Usage: bash ssh-connect HOST PORT
# Joins its input and output to a tunnel through $HTTPS_PROXY.
proxy=${HTTPS_PROXY#http://} target=$1:$2 login=
[[ $1 == *:* ]] && target=[$1]:$2
if [[ $proxy == *@* ]]; then
  login=${proxy%@*} proxy=${proxy##*@}
  login="Proxy-Authorization: Basic $(printf %b "${login//%/\\x}" | base64 | tr -d '\n')"$'\r\n'
fi
host=${proxy%:*}
exec 3<>"/dev/tcp/${host//[][]/}/${proxy##*:}" || exit
printf 'CONNECT %s HTTP/1.1\r\nHost: %s\r\n%s\r\n' "$target" "$target" "$login" >&3
read -r _ status _ <&3
while read -r line <&3 && [[ $line != $'\r' ]]; do :; done
[[ $status == 200 ]] || { cat <&3 >&2; exit 1; }
# Whichever direction ends first ends the other.
{ cat >&3; kill $$; } <&0 >/dev/null 2>&1 &
exec cat <&3
"""


def ssh_files(cas: Iterable[x509.Certificate]) -> dict[str, bytes]:
    keys = (ca.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH) for ca in cas)
    lines = b"".join(b"@cert-authority * %b\n" % key for key in keys)
    return {KNOWN_HOSTS: lines, CONNECT: _CONNECT_SCRIPT}


def ssh_command(trust_dir: PurePath, through_proxy: bool) -> str:
    """Returns the value for GIT_SSH_COMMAND."""
    known = str(trust_dir / KNOWN_HOSTS).replace("\\", "\\\\").replace('"', '\\"')
    words = ["ssh", "-o", f'GlobalKnownHostsFile="{known}" /etc/ssh/ssh_known_hosts']
    if through_proxy:
        script = shlex.quote(str(trust_dir / CONNECT)).replace("%", "%%")
        words += ["-o", f"ProxyCommand=bash {script} %h %p"]
    return shlex.join(words)
