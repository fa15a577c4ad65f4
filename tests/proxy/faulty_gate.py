"""Runs gatekeeper with a fault in whichever step the file named by FAULT_FILE names."""

import os
from pathlib import Path
from pkgutil import resolve_name

# In the order in which a request meets them.
BEFORE_SENDING = """
    proxy.connection:ClientConnection.identify proxy.tunnel:read_hello net.tls:Leaves.context
    policy:Site.decide proxy.http1.parser:MessageParser.request exchange.heads:read_request
    exchange.client_info:ClientInfo.destination
    exchange.request_credentials:RequestCredentials._take
    exchange.exchange:Exchange.judge exchange.exchange:Exchange.read_body
    exchange.exchange:Exchange.build_upstream_request
    exchange.request_credentials:RequestCredentials.head_edits
    broker.store:SecretStore.value
    broker.store:SecretStore.known net.resolver:Resolver.addresses
    policy:Site.address_denial net.dialler:Dialler.dial exchange.exchange:Exchange.mark_sent
""".split()
AFTER_SENDING = """
    exchange.exchange:Exchange.read_response exchange.exchange:body_scrubber
    exchange.scrub:Scrubber.feed
""".split()


def plant(step):
    path, name = f"gatekeeper.{step}".replace(":", ".").rsplit(".", 1)
    owner = resolve_name(path)
    sound = getattr(owner, name)

    def faulty(*args, **options):
        result = sound(*args, **options)
        if Path(os.environ["FAULT_FILE"]).read_text() == step:
            getattr(result, "close", lambda: None)()
            # The worst kind of exception: one that quotes the secret.
            raise RuntimeError(os.environ["API_KEY"])
        return result

    setattr(owner, name, faulty)


if __name__ == "__main__":
    from gatekeeper.cli.main import main

    for step in (*BEFORE_SENDING, *AFTER_SENDING):
        plant(step)
    main()
