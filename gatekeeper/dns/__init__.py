"""The sandbox's name server. It answers from the policy, so a query cannot carry data out.

`wire` reads and writes messages, `responder` decides, and `server` owns the sockets. `backlog`,
`flood` and `eviction` keep one sandbox from taking the service from the others.
"""
