"""git over SSH: the gate ends the client's connection, and logs in with a key that stays outside.

`server` accepts the client and refuses all but git. Each `command` is judged, and then has `client`
log in at the origin, whose key `known_hosts` must list. `transport` runs asyncssh over the gate's
own streams. Only this package imports asyncssh, and it is loaded by the first such connection.
"""
