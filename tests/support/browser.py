"""A real Chromium, driven over its debugging pipe. It can reach only two loopback addresses."""

import base64
import itertools
import json
import os
import signal
import socket
import subprocess

from gatekeeper.policy.reserved import CONSOLE_ADDRESS
from tests.support.programs import require
from tests.support.waiting import wait_for


class Browser:
    def __init__(self, folder):
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(120)
        rules = f"MAP * ~NOTFOUND, EXCLUDE {CONSOLE_ADDRESS}, EXCLUDE 127.0.0.1"
        command = [
            *("sh", "-c", 'exec "$@" 3<&0 4<&0 </dev/null', "sh"),  # The pipe is at 3 and 4.
            *(require("chromium"), "--headless", "--disable-gpu", "--no-first-run"),
            *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
            *("--disable-quic", "--no-proxy-server", f"--host-resolver-rules={rules}"),
            *(["--no-sandbox"] if os.geteuid() == 0 else []),
            *(f"--user-data-dir={folder / 'profile'}", "--remote-debugging-pipe", "about:blank"),
        ]
        with theirs, open(folder / "chromium.log", "wb") as log:
            self._process = subprocess.Popen(
                command, stdin=theirs, stdout=log, stderr=log, start_new_session=True
            )
        self._ids, self._buffer = itertools.count(1), b""
        self.events = []

    def send(self, method, session=None, **params):
        message = {"id": next(self._ids), "method": method, "params": params}
        message |= {"sessionId": session} if session else {}
        self._socket.sendall(json.dumps(message).encode() + b"\0")
        while (reply := self._read()).get("id") != message["id"]:
            self.events.append(reply)
        assert "error" not in reply, reply
        return reply["result"]

    def _read(self):
        while b"\0" not in self._buffer:
            self._buffer += (data := self._socket.recv(1 << 20))
            assert data, "Chromium has ended"
        text, _, self._buffer = self._buffer.partition(b"\0")
        return json.loads(text)

    def close(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._socket.close()


class Page:
    """A tab. It clicks and types as a person does, so what is hidden or covered does not react."""

    def __init__(self, browser, url):
        self._browser = browser
        self._target = browser.send("Target.createTarget", url="about:blank")["targetId"]
        attached = browser.send("Target.attachToTarget", targetId=self._target, flatten=True)
        self._session = attached["sessionId"]
        self.send("Runtime.enable")
        self.send("Log.enable")
        self.resize(1200, 1000)
        self.send("Page.navigate", url=url)

    def send(self, method, **params):
        return self._browser.send(method, self._session, **params)

    def resize(self, width, height, scale=1):
        size = {"width": width, "height": height, "deviceScaleFactor": scale}
        self.send("Emulation.setDeviceMetricsOverride", **size, mobile=False)

    def evaluate(self, script):
        done = self.send(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in done, done
        return done["result"].get("value")

    def text(self, selector="body"):
        return self.evaluate(f"document.querySelector({json.dumps(selector)})?.innerText ?? ''")

    def shows(self, text, selector="body"):
        wait_for(lambda: text in self.text(selector), lambda: f"{text!r} in {self.text()!r}")

    def click(self, text, selector="button"):
        """Waits for such an element to be in sight and enabled."""
        script = f"""{{
            const found = [...document.querySelectorAll({json.dumps(selector)})].find((each) =>
                each.innerText.includes({json.dumps(text)})
                && each.checkVisibility() && each.ariaDisabled !== "true");
            found?.scrollIntoView({{block: "nearest"}});
            const box = found?.getBoundingClientRect();
            box && {{x: box.x + box.width / 2, y: box.y + box.height / 2}};
        }}"""
        point = wait_for(lambda: self.evaluate(script), lambda: f"{text!r} in {self.text()!r}")
        for kind in ("mousePressed", "mouseReleased"):
            self.send("Input.dispatchMouseEvent", type=kind, button="left", clickCount=1, **point)

    def type(self, text):
        for char in text:
            key = {"key": "Enter", "text": "\r"} if char == "\n" else {"key": char, "text": char}
            self.send("Input.dispatchKeyEvent", type="keyDown", **key)
            self.send("Input.dispatchKeyEvent", type="keyUp", key=key["key"])

    def screenshot(self):
        return base64.b64decode(self.send("Page.captureScreenshot")["data"])

    def faults(self):
        """Returns uncaught exceptions, and whatever the page's security policy had to stop."""
        return [
            event["params"]
            for event in self._browser.events
            if event.get("sessionId") == self._session
            and (
                event["method"] == "Runtime.exceptionThrown"
                or event["params"].get("entry", {}).get("source") == "security"
            )
        ]

    def close(self):
        self._browser.send("Target.closeTarget", targetId=self._target)
