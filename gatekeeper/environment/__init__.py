"""Makes the variables and trust files that a sandbox is given. It reads no secret's value.

variables.py   the variables, as a pure function; git.py and java.py supply their tools' share
trust.py       the CA bundle and the Java trust store; nss.py makes Chromium's
settings_files.py  the files that tell wget and apt of the bundle
ssh.py         the files and the command that lead git's ssh through the gate
logins.py      the variables and login files that hold placeholders
address.py     where the sandbox finds the gate
formats.py     the variables as sh, dotenv or JSON text
folder.py      a folder that holds all of it and can be shared with a sandbox
"""

from gatekeeper.environment.address import GateAddress
from gatekeeper.environment.errors import ExportError
from gatekeeper.environment.folder import export, placeholders_for, write_trust
from gatekeeper.environment.formats import VariableFormat, render
from gatekeeper.environment.logins import login_files
from gatekeeper.environment.variables import variables

__all__ = [
    "ExportError",
    "GateAddress",
    "VariableFormat",
    "export",
    "login_files",
    "placeholders_for",
    "render",
    "variables",
    "write_trust",
]
