"""`in: form:NAME` in a multipart form."""

import httpx
import pytest
import urllib3

from tests.exchange.driver import Driver, secret
from tests.support.canary import SECRETS

NAMED = 'Content-Disposition: form-data; name="token"'


@pytest.fixture
def api(monkeypatch):
    def make(value=SECRETS["ODD_KEY"], **rule):
        monkeypatch.setenv("FORM_KEY", value)
        secrets = {"API_KEY": secret("FORM_KEY", **{"in": ["form:token"]})}
        return Driver("1.1", allow=[{"host": "api.test", **rule}], secrets=secrets)

    return make


def form(head, value, boundary="b"):
    body = f"--{boundary}\r\n{head}\r\n\r\n{value}\r\n--{boundary}--\r\n"
    return {"Content-Type": f"multipart/form-data; boundary={boundary}"}, body.encode()


def by_httpx(value):
    request = httpx.Request("POST", "https://api.test", data={"token": value}, files={"f": b"x"})
    return {"Content-Type": request.headers["content-type"]}, request.read()


def by_urllib3(value):
    body, kind = urllib3.encode_multipart_formdata({"f": ("f.txt", "x"), "token": value})
    return {"Content-Type": kind}, body


@pytest.mark.parametrize(
    "write",
    [
        by_httpx,
        by_urllib3,
        lambda value: form(f"Content-Type: text/plain; charset=utf-8\r\n{NAMED}", value),
        lambda value: form(f"{NAMED}\r\nContent-Transfer-Encoding: 8bit", value),
    ],
)
def test_a_field_is_swapped_and_no_other_byte_changes(api, write):
    driver = api()
    headers, body = write(driver.placeholder())
    result = driver.send("POST", "/", headers, body)
    assert result.assert_allowed().body == body.replace(
        driver.placeholder().encode(), SECRETS["ODD_KEY"].encode()
    )
    assert list(result.event["secrets_sent"]) == ["API_KEY"]


def test_a_parts_own_length_follows_the_value(api):
    driver, real = api(), SECRETS["ODD_KEY"]
    sent = driver.send("POST", "/", *form(f"{NAMED}\r\nContent-Length: 3", driver.placeholder()))
    assert sent.assert_allowed().body == form(f"{NAMED}\r\nContent-Length: {len(real)}", real)[1]


@pytest.mark.parametrize(
    ("head", "before"),
    [
        (f'{NAMED}; filename="a.txt"', ""),
        (f"{NAMED}\r\nContent-Type: text/plain; charset=utf-16", ""),
        (f"{NAMED}\r\nContent-Type: image/png", ""),
        (f"{NAMED}\r\nContent-Transfer-Encoding: base64", ""),
        (f"{NAMED}\r\nContent-ID: note", ""),
        ('Content-Disposition: form-data; name="note"', ""),
        (NAMED, "text "),
    ],
)
def test_what_an_origin_might_store_or_recode_keeps_the_placeholder(api, head, before):
    driver = api(foreign_credentials="allow")
    headers, body = form(head, before + driver.placeholder())
    assert driver.send("POST", "/", headers, body).assert_allowed().body == body


def test_a_boundary_cannot_probe_a_value(api):
    driver = api("made-up--with-dashes-in-it")
    for boundary, status in (("w", 403), ("x", 403), ("x" * 20, 200)):
        result = driver.send("POST", "/", *form(NAMED, driver.placeholder(), boundary))
        assert (result.reply.status, result.upstream is None) == (status, status == 403)
