"""One request and its response, without I/O.

`exchange.Exchange` is the whole of it, in order:

validate     heads, and client_info for what the connection has said
decide       the policy, with what protocols/ reads
credentials  wallet, over credentials and bodies; sigv4 signs again, and mirror redirects
scrub        shield, over scrub and codings
describe     an audit event

Every step returns what may go on the wire, as a `message`, or raises a `refusal` (which
`aws_errors` writes in AWS's form). `websocket` gathers whole messages, to swap secrets in them
or to show them to addons. `multipart` and `shallow` read those bodies, and JSON, for `bodies`.
`query` lends these readers to the commands that judge a URL without a gate.
"""
