"""HTTP/1 connections, with the sandbox (`server`) and with origins (`client`).

Both cut their bytes into messages with `parser`. It uses the `express` parsers for ordinary
messages, and mitmproxy's for all others. `syntax` is what those two share.
"""
