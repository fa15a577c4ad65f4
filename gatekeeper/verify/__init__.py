"""Finds out what can leave a sandbox, by asking a server outside which probes arrived.

    runner           the entry point, `verify(VerifyOptions(...))`
    options          the options, and the help that both command lines share
    witness/         the server outside the gate
    witness_config   the names, addresses, ports and key that it shares with `verify`
    report           a session at the witness, and its signed report
    witnessed        the steps of a verification with a witness
    targets          the user's own URLs, which no witness watches
    derive           further such URLs, derived from a policy
    probes           the network probes, and which arrivals count as a leak for each
    next_hop         probes of the machine at the other end of the sandbox's link
    privileges       probes and checks of what the sandbox's privileges allow
    service_sockets  Unix sockets of services that act outside the sandbox
    credentials      the search of the environment and the home folder
    tokens           the shapes of well-known credentials, shared with leak-guard
    sending          sends probes in parallel, and again where the machine was too busy
    wire             makes one attempt on the network, and records the answer
    judge            gives each probe its outcome, without I/O
    results          the outcomes, and their table, JSON and JUnit forms
    main             the command line of the standalone script
    standalone       builds that script

The modules that `standalone` lists use only the standard library, run on Python 3.8, and share one
namespace once joined: they import each other by `from` alone, and repeat no top-level name.
"""
