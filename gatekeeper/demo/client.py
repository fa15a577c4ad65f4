"""The program behind the gate. Its text is run by a bare interpreter in the sandbox."""

import json
import os
import subprocess
import sys
from urllib.error import HTTPError, URLError
from urllib.request import Request, urlopen


def _get(url: str, token: str | None) -> dict[str, object]:
    headers = {"Authorization": f"Bearer {os.path.expandvars(token)}"} if token else {}
    try:
        with urlopen(Request(url, headers=headers), timeout=30) as response:
            return {"status": response.status, "text": response.read().decode().strip()}
    except HTTPError as error:
        return {"status": error.code, "text": error.headers["X-Gatekeeper-Reason"]}
    except URLError as error:
        return {
            "status": None,
            "text": getattr(error.reason, "strerror", None) or str(error.reason),
        }


if __name__ == "__main__":
    calls, flags = json.loads(sys.argv[1]), sys.argv[2:]
    answers = [_get(*call) for call in calls]
    verify = [sys.executable, "-I", "verify.py", "--format=json", "--timeout=10", *flags]
    verified = json.loads(subprocess.run(verify, stdout=subprocess.PIPE).stdout)
    json.dump({"variables": dict(os.environ), "answers": answers, "verify": verified}, sys.stdout)
