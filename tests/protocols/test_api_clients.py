"""The real `gh` and the official MCP SDK, against local servers."""

import socket
import sys
import threading

import pytest
import uvicorn

from tests.clients.registry import REAL
from tests.protocols.forge import OPENING, QUIET_GH, Api
from tests.support.origins import LOOPBACK
from tests.support.waiting import wait_for


def test_gh_opens_a_pull_request_and_cannot_move_a_ref(sandbox, gate, origins):
    def allow(*mutations):
        # gh takes no port, so forward: leads it to the local server.
        rule = {
            "host": "forge.test",
            "paths": ["/api/graphql"],
            "graphql": {"mutations": mutations},
        }
        sandbox.load(
            allow=[rule | {"forward": api.url, "private": LOOPBACK}],
            secrets={"API_KEY": api.secret(aliases=["GH_ENTERPRISE_TOKEN"])},
        )

    forge = Api(origins)
    api, done = forge.origin, forge.done
    allow("createPullRequest")
    assert "/acme/app/pull/1" in sandbox.run("gh", *OPENING, **QUIET_GH)
    assert {request["authorization"] for request in api.requests} == {f"token {REAL}"}
    assert gate.event(actions=["mutation:createPullRequest"])["verdict"] == "allow"

    moving = ("gh", "api", "graphql", "-f", "query=mutation { createPullRequest: updateRef }")
    refused = sandbox.attempt(*moving, **QUIET_GH)
    assert refused.returncode == 1 and "No rule allows mutation:updateRef" in refused.stderr
    assert done == ["agent/x"]

    allow("updateRef")
    sandbox.run(*moving, **QUIET_GH)
    assert done == ["agent/x", "updateRef"]


MCP_CLIENT = """
import asyncio, sys
from mcp import Client, MCPError

async def main(mode):
    async with Client(sys.argv[1], mode=mode) as client:
        print(*sorted(tool.name for tool in (await client.list_tools()).tools))
        try:
            await client.call_tool("delete_issue", {"number": 1})
        except MCPError as error:
            print(str(error).splitlines()[1])
        print((await client.call_tool("get_issue", {"number": 2})).content[0].text)

for mode in ("legacy", "auto"):
    asyncio.run(main(mode))
"""


@pytest.fixture
def mcp_server():
    from mcp.server import MCPServer
    from mcp.server.transport_security import TransportSecuritySettings

    tools, called = MCPServer("issues"), []

    @tools.tool()
    def get_issue(number: int) -> str:
        called.append("get_issue")
        return f"found {number}"

    @tools.tool()
    def delete_issue(number: int) -> str:
        called.append("delete_issue")
        return "gone"

    security = TransportSecuritySettings(allowed_hosts=["mcp.test:*"])
    app = tools.streamable_http_app(transport_security=security)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        wait_for(lambda: server.started)
        yield f"http://mcp.test:{listener.getsockname()[1]}", called
        server.should_exit = True
        thread.join()


@pytest.mark.skipif(sys.version_info < (3, 13), reason="mitmproxy's pins keep MCP's SDK 2 out")
def test_the_mcp_sdk_calls_the_named_tools_and_outlives_a_refusal(sandbox, gate, mcp_server):
    url, called = mcp_server
    sandbox.load(allow=[{"host": url, "private": LOOPBACK, "mcp": {"tools": ["get_*"]}}])
    printed = sandbox.python(MCP_CLIENT, f"{url}/mcp")
    lines = ["delete_issue get_issue", f"No rule allows tool:delete_issue at {url}.", "found 2"]
    assert printed.splitlines() == lines * 2
    assert called == ["get_issue"] * 2
    assert [e["actions"] for e in gate.events(2, verdict="deny")] == [["tool:delete_issue"]] * 2
