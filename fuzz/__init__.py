"""Fuzz targets for the parsers that we wrote. docs/contributing/testing.md says how to run them.

A target takes bytes and raises if a property does not hold. None opens a socket.

    targets    the list, with each one's seeds
    wire       framing, ClientHellos, and the handshakes of CONNECT and SOCKS5
    lookups    DNS messages
    content    HTTP/1 and HTTP/2 heads with their credentials, scrubbers
    bodies     held forms and JSON
    protocols  pkt-lines, GraphQL, MCP
    prompts    the JSON of requests to model APIs
    secrets    AWS signatures, WebSocket messages
    language   names, paths, policies
"""
