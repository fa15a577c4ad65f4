"""Accepts connections and moves bytes. Every verdict comes from `exchange`.

The way of one HTTPS request:

1. `accept` makes a `connection.ClientConnection` for the new socket, and `admission` counts it.
   The first byte selects a handler, `http_proxy` or `socks`, which identifies the sandbox and
   reads the target. A captured connection has its target already. Behind a load balancer,
   `balancers` first reads the client's address.
2. `tunnel` asks `exchange.connection` about the target, and again about the name in the
   `client_hello`. It then refuses, ends TLS, or hands the socket to a `relay` and its `splice`.
   Only a relay dials at this step. Plain HTTP skips the TLS, and without CONNECT the whole step.
3. A `session` takes over the decrypted stream: `http1.server` or `http2.server`. From here on,
   callbacks do the work, and a task is started only where there is something to wait for.
4. The session makes a `transaction.HttpTransaction` for each request. The transaction has the
   request judged, keeps a `held_body` if the verdict needs it, and fetches the `secrets`.
   `transaction_state` has its diagram, and `transaction_base` its deadlines and its end.
5. It takes a connection from the `pool`, or has one dialled, and sends the request through
   `http1.client` or `http2.client`.
6. The response comes back through the same transaction, in `transaction_response`, which has it
   scrubbed and passes it to the session. The transaction ends by writing the audit event, and
   the next request on the connection starts at step 4.

Where `addons` cover the host, they are two more steps of the transaction: one before the secrets
are fetched, after which the request is judged again, and one after the scrubbing. Both verdicts
stay in force.

At the port of an ssh:// or postgres:// rule, `tunnel` hands the connection to `ssh` or `postgres`
in step 2. Each makes a `login.Login`, in which the gate logs in at the origin for the client.

These modules serve all the steps:

approval    waits for a person, where no allow rule covers a request or a relay
gate        what the connections of one process share
activities  all that is under way, for deadlines, changes of policy and shutdown
capacity    shares out memory and descriptors; `net.shares` has the accounts, and shares out time
budgets     the bodies that are held whole
large_body  sends a large held body in pieces
message_sender  judges and sends the WebSocket messages that must be read
body_queue  passes a body from callbacks to a task
upload_tail the end of an upload that outlasts its transaction
interfaces  what a transaction, its client and its origin call on each other
errors      turns any exception into a refusal
offload     keeps slow parsing off the event loop
tls_failures  says why TLS with an origin failed
mitm        the parts of mitmproxy that we use; apart from it, only `addons` imports mitmproxy

Each state machine has a diagram above its enum. pyproject.toml lists these modules in layers, and
a module imports only from the layers below it.
"""
