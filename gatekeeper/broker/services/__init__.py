"""One module for each kind of source that takes time. Each imports its own library.

They share three modules. `session` sends a library's calls through the gate's ServiceClient,
`tokens` reads the answers of token endpoints, and `chain` keeps a refresh token's successors.
"""
