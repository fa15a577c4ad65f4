"""Gatekeeper beside other proxies, on loopback. docs/contributing/benchmarks.md gives the method.

origin, gate, peers   the servers, started through `processes`
client                connections that check every answer
work, probes, rules   what is measured: CPU time; delay, memory and start; policy size
agent, events         the traffic of an agent's session, and of a model's streamed answer
neighbours, noise     a quiet sandbox on a gateway, and the noisy ones beside it
accounting            what a gateway's only sandbox pays for its account, against `unaccounted`
figures               the results and their targets, shown by `report` and `chart`
sweep, sweep_*        every feature and command at two sizes, on the tests' harness
"""
