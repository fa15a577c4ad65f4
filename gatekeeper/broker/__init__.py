"""Secret values, and the placeholders that stand for them in a sandbox.

store           is what the proxy asks for a value; it has one source for each `from:`
sources         has the interface of a source, with variables, files and handed-over values
fetched         caches the sources that take time, refreshes them, and backs off when they fail
services/       has one module for each such source, imported when a policy names it
service_client  makes their HTTP calls
sent            shares the values that any worker has sent, so that all workers scrub them
aws_keys        reads an AWS login, for signing
certificates    reads a client certificate and its key
placeholders    derives what the sandbox holds in place of a value
saved_login     keeps a subscription's login in the state folder
sealing         encrypts a credential that an origin has issued, for the sandbox to hold
"""
