"""The program behind the gate. Its text is run by a bare interpreter in the sandbox."""

import json
import os
import socket
import subprocess
import sys
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen


def _get(url: str, token: str | None, tries: int = 4) -> dict[str, object]:
    headers = {"Authorization": f"Bearer {os.path.expandvars(token)}"} if token else {}
    try:
        with urlopen(Request(url, headers=headers), timeout=60) as response:
            return {"status": response.status, "text": response.read().decode().strip()}
    except HTTPError as error:
        return {"status": error.code, "text": error.headers["X-Gatekeeper-Reason"]}
    except URLError as error:
        cause = error.reason
        look_up_error = cause.errno if isinstance(cause, socket.gaierror) else None
        if look_up_error == socket.EAI_AGAIN and tries > 1:  # A busy gate answered too late.
            return _get(url, token, tries - 1)
        text = getattr(cause, "strerror", None) or str(cause)
        refused = look_up_error == socket.EAI_NONAME or "Tunnel connection failed: 403" in text
        return {"status": None, "text": text, "failed": not refused}


if __name__ == "__main__":
    calls, flags = json.loads(sys.argv[1]), sys.argv[2:]
    answers = [_get(*call) for call in calls]
    verify = [sys.executable, "-I", "verify.py", "--format=json", "--timeout=10", *flags]
    verified = json.loads(subprocess.run(verify, stdout=subprocess.PIPE).stdout)
    json.dump({"variables": dict(os.environ), "answers": answers, "verify": verified}, sys.stdout)
