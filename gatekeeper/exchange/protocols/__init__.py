"""Reads what a request does inside its protocol, for `git:`, `graphql:`, `mcp:` or `llm:`.

`reading` drives one request through `git` (with `push`), `graphql` or `mcp`. Each of them takes
only what no origin could read in another way, and no request is of two protocols.
`strict` holds the checks that they share.
`llm` finds what a prompt would make its provider contact.
"""
