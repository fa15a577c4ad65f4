"""The model APIs that an `llm:` rule can read, and the actions of a request to one.

llm:anthropic                  the request was read as that API's
hosted:web_fetch               it has a tool that the provider runs, and that can reach any host
hosted:web_fetch@docs.example  the request limits that tool to a domain
get:URL, post:URL, put:URL     the provider would send that request
post+login:URL                 and would send a credential that the sandbox gave it
"""

import re
from collections.abc import Iterable
from enum import Enum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from gatekeeper.policy.paths import PathIndex, readings

HOSTED = "hosted"
CONTACT_KINDS = ("get", "post", "put", "get+login", "post+login", "put+login")


class Endpoint(Enum):
    PROMPT = auto()  # it takes JSON, in a body or in WebSocket messages
    FORM = auto()  # it takes JSON, or a multipart form
    UPLOAD = auto()  # it stores its body, and acts on none of it


class Api(NamedTuple):
    """Endpoints, by how their paths end: a compatible service may put anything before them."""

    prompts: str
    forms: str
    uploads: str


APIS = {
    "anthropic": Api(
        prompts="/v1/messages/** /v1/complete /v1/chat/completions",
        forms="",
        uploads="/v1/files",
    ),
    "openai": Api(
        prompts="/responses/** /chat/completions/** /completions /conversations/** /batches/** "
        "/decisions /embeddings /moderations /audio/speech /uploads /uploads/*/complete "
        "/uploads/*/cancel /realtime /realtime/translations /live/sessions",
        forms="/images/*",
        uploads="/files /uploads/*/parts /audio/transcriptions /audio/translations",
    ),
    "gemini": Api(
        prompts="/models/*:* /batches/** /cachedContents/** /decisions /interactions/** "
        "/openai/chat/completions /openai/embeddings /google.ai.generativelanguage.*",
        forms="",
        uploads="/upload/*/files",
    ),
}
HOSTS = {
    "api.anthropic.com": "anthropic",
    "api.openai.com": "openai",
    "generativelanguage.googleapis.com": "gemini",
}
READ_AS = tuple(f"llm:{api}" for api in APIS)

_CONTACT = re.compile(rf"(?:{'|'.join(map(re.escape, CONTACT_KINDS))}):|{HOSTED}:[^@]*@")
_ENDPOINTS = tuple(Endpoint)


def api_of(actions: Iterable[str]) -> str | None:
    """The API that a request's actions, or a rule's grants, name."""
    return next((each.removeprefix("llm:") for each in actions if each in READ_AS), None)


def is_contact(action: str) -> bool:
    """Whether it names a destination. The whole policy judges those, not the `llm:` rule."""
    return _CONTACT.match(action) is not None


@cache
def _index(api: str) -> PathIndex:
    return PathIndex(enumerate([f"/**{end}" for end in ends.split()] for ends in APIS[api]))


@lru_cache(64)
def endpoint_at(api: str, path: str) -> Endpoint | None:
    """None if the API has no such endpoint, or if origins could differ about the path."""
    found = _index(api).match_all(readings(path) or [])
    return _ENDPOINTS[min(found)] if found else None  # In doubt, the body is read.


def likely_api(host: str, method: str, path: str, websocket: bool) -> str | None:
    """Names the API, if this is a request that carries a prompt to a provider's own host."""
    if (api := HOSTS.get(host)) and (websocket or method == "POST"):
        return api if endpoint_at(api, path) in (Endpoint.PROMPT, Endpoint.FORM) else None
    return None


def is_readable(api: str, method: str, path: str, websocket: bool) -> bool:
    """Whether the gate knows what such a request, with the body that is usual, makes the API do."""
    if websocket:
        return endpoint_at(api, path) is Endpoint.PROMPT
    return method in ("GET", "HEAD", "DELETE") or endpoint_at(api, path) is not None
