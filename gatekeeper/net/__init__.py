"""Sockets, names and certificates: everything between the gate and the network.

dialler      the one way out: it asks `resolver`, checks every address, and may go through `parent`
             `listener_marks` tells it the listeners of other gates
socks        SOCKS5's vocabulary, for both ends
synthetic    the addresses that the gate's DNS hands out
capture      where a redirected client was going
stream       a connection, with its `stream_state` and maybe a `tls_session`; its input comes
             through `stream_turns`. `buffered_reader` lets a coroutine read one, and `bridge`
             lets one carry TLS inside TLS
shares       each sandbox's account of time, memory and descriptors
ca           the authority and its leaves; `rotation` replaces it, and `tls` makes contexts
descriptors  a reserve that traffic may not use
"""
