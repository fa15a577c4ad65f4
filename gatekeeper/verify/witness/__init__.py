"""The server outside the gate, which records the nonces that reach it.

files      its key and certificates, and the lines that set a gate up for it
arrivals   the nonces that have arrived, for each open session
responses  its HTTP and DNS responses, without I/O
server     its sockets
"""
