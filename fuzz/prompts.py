"""The JSON of a prompt, as each model API's reader takes it."""

import json
from contextlib import suppress
from unittest.mock import patch

from fuzz.pieces import Target
from gatekeeper.exchange.protocols.llm.document import Document
from gatekeeper.exchange.protocols.llm.prompt import read_prompt
from gatekeeper.exchange.protocols.strict import Unreadable
from gatekeeper.policy.contacts import contacted, limited_tool
from gatekeeper.policy.llm import APIS


def found_in(api, data):
    with suppress(Unreadable):
        return read_prompt(api, data, frozenset())
    return None


def found_slowly(api, data):
    with (
        patch.object(Document, "not_inert", lambda _, items: items),
        patch.object(Document, "not_client_tools", lambda _, items: items),
    ):
        return found_in(api, data)


def resolved(data):
    """As providers read repeated keys: the last counts, or the first."""
    for keep in (dict, lambda pairs: dict(reversed(pairs))):
        with suppress(ValueError):
            yield json.dumps(json.loads(data, object_pairs_hook=keep)).encode()


def prompts(data):
    for api in APIS:
        if (found := found_in(api, data)) is None:
            continue
        for action in found:
            contacted(action) or limited_tool(action)  # They raise for what policy cannot judge.
        # Whichever keys a provider keeps, opening every value finds nothing that was not judged.
        for text in resolved(data):
            assert set(found_slowly(api, text) or ()) <= set(found)


TARGETS = {
    "prompts": Target(
        prompts,
        [
            b'{"messages":[{"role":"user","content":[{"type":"image","source":{"url":"data:,"}},'
            b'{"type":"tool_use","input":{"url":"https://a.test"}},{"text":"\\ud83d"}]}]}',
            b'{"tools":[{"name":"a","input_schema":{}},{"type":"web_fetch_20260318",'
            b'"allowed_domains":["a.test"]}],"mcp_servers":[{"\\u0075rl":"https://a.test/?b"}]}',
            b'{"input":[{"content":[{"image_url":"http://[::1]:8/a"}]}],"tools":[{"type":"shell",'
            b'"environment":{"type":"container_auto","network_policy":{"type":"disabled"}}}]}',
            b'{"contents":[{"parts":[{"file_data":{"fileUri":"gs://a/b"}}]}],'
            b'"tools":{"urlContext":{}},"prompt":{"variables":{"text":{"url":"files/a"}}}}',
        ],
    ),
}
