"""What the keys and tools of each API mean, from the type definitions of its official SDKs.

The reader looks for URLs and tools under every key that is not listed as inert. So a field that a
provider adds is judged, and a hosted tool that it adds is refused.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache

from gatekeeper.policy.paths import fold

_NOT_IN_NAMES = re.compile("[^a-z0-9]")


@lru_cache(1024)
def name_of(key: str) -> str:
    """The key as the most lenient parser reads it. Gemini takes `fileUri` and `file_uri` alike."""
    return _NOT_IN_NAMES.sub("", fold(key.partition("\0")[0]))


def _names(keys: str) -> frozenset[str]:
    return frozenset(map(name_of, keys.split()))


is_url_key = re.compile(r"(?:ur[il]s?|uriprefix|webhook|callback)\Z").search
# These hold a file's bytes or its ID, but compatible services also take a URL there.
FILE_KEYS = _names("file_data file_id")
TOOL_KEYS = _names("tools definition")
# The provider posts to the URLs under these keys, and writes to the storage under the next.
POSTED_TO = _names(
    "mcp_servers server_url webhook webhook_url webhook_config callback callback_url"
)
WRITTEN_TO = _names("gcs_uri output_gcs_uri output_uri_prefix")
LOGIN_KEYS = _names("authorization authorization_token headers")
MCP_TOOLS = frozenset({"mcp", "mcp_server"})
# The client chooses the keys of these objects, so a key there means nothing.
MAPS = _names("variables questions")
# The provider tells the items under these keys apart by their `type`.
TYPED_ITEMS = _names("content input items item results")
MEDIA = frozenset({"image", "audio", "video", "document"})
# Batches for these endpoints hold only text.
TEXT_BATCHES = ("/v1/embeddings", "/v1/completions")


@dataclass(frozen=True)
class Vocabulary:
    # Keys that hold text, data, or the schema, arguments or result of a client's tool.
    inert: str
    # The inert keys that most messages have, as clients spell them. The quick check knows these.
    usual: str
    # Keys that lead from a message to its parts. Listing one only makes reading faster.
    containers: str
    # Tools that the client runs, that search the web, or that have no network.
    safe_tools: str
    # By an item's type, the keys that only record what an earlier tool call found.
    records: dict[str, str]
    # Keys of a request that start something which the provider runs.
    hosted_keys: frozenset[str] = frozenset()
    # Whether a tool without a `type` is an object with one key for each kind of tool.
    tools_by_key: bool = False

    inert_names: frozenset[str] = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "inert_names", _names(f"{self.inert} {self.usual}"))

    def is_safe(self, tool: str) -> bool:
        return tool in self.safe_tools.split()

    def recorded(self, kind: str | None) -> frozenset[str]:
        return _names(self.records.get(kind or "", ""))


_SHARED = (
    "type role id name text data description signature metadata arguments parameters schema "
    "json_schema tool_choice tool_call_id logit_bias annotations detail input_schema"
)

VOCABULARIES = {
    "anthropic": Vocabulary(
        usual="role type text id name input caller tool_use_id is_error cache_control citations "
        "thinking signature media_type data",
        inert=f"{_SHARED} input_examples title context configs url_sources",
        containers="content source",
        safe_tools="custom function bash text_editor computer computer_toolset browser_toolset "
        "memory web_search code_execution tool_search_tool_regex tool_search_tool_bm25 advisor "
        "wait mcp_toolset",
        records={
            "web_search_result": "url",
            "web_fetch_result": "url",
            "browser_state": "tabs state_changes",
        },
    ),
    "openai": Vocabulary(
        usual="type role id call_id name arguments text annotations logprobs status phase summary "
        "encrypted_content detail tool_call_id",
        inert=f"{_SHARED} namespace refusal filename format output_schema client_metadata",
        containers="content output input tool_calls function",
        safe_tools="function custom namespace computer computer_use_preview local_shell "
        "apply_patch tool_search programmatic_tool_calling web_search web_search_preview "
        "file_search image_generation clock video_read",
        records={
            "web_search_call": "action",
            "file_search_call": "results",
            "text_result": "url",
            "image_result": "source_website_url",
            "local_shell_call": "action",
        },
    ),
    "gemini": Vocabulary(
        usual="role text id name args response thought thoughtSignature mimeType mime_type data "
        "type call_id",
        inert=f"{_SHARED} function_declarations response_schema response_json_schema labels "
        "user_metadata part_metadata criteria properties $defs",
        containers="parts functionCall functionResponse inlineData content",
        safe_tools="function function_declarations computer_use tool_search google_search "
        "google_search_retrieval enterprise_web_search google_maps file_search code_execution "
        "mcp_servers",
        records={
            "url_context_result": "result",
            "google_search_result": "result",
            "google_maps_result": "result",
        },
        hosted_keys=frozenset({"agent", "environment"}),
        tools_by_key=True,
    ),
}
