"""HTTP/2 connections, with the sandbox (`server`) and with origins (`client`).

Both are an `endpoint`, which passes frames to its streams and keeps flow control. `fields`
checks header blocks, and `pool` holds one client's connections to its origin. All of this needs
mitmproxy, so it is imported only when the first client negotiates HTTP/2.
"""
