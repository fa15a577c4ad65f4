"""PostgreSQL: the client logs in with a placeholder, and the gate with the real password.

`server` reads the client's login, `client` logs in at the origin, and `session` joins the two and
then relays. No SQL is read. The messages are in `exchange.protocols.postgres`.
"""
