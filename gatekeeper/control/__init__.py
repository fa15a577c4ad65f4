"""A gateway's sandboxes: where they are stored, and how every worker learns of a change.

    control process   api -> registry -> store <-> the other replicas
                                           |
                                        replica -> deltas.DeltaPublisher
                                                      |
    supervisor                                     deltas.ReplicaState
                                                      |
    each worker                                     fleet

api        identifies the caller; `sandbox_routes` and `team_routes` have the calls, on `routing`
callers    says what a caller may see and do; `tokens` stores the scoped tokens
incidents  revokes, suspends and resumes by label; `holds` keeps a retried create from undoing that
approvals  keeps waiting requests in the store; `live_routes` has their calls, and the live events
audit      puts calls, expiries and reloads into the audit log
values     binds handed-over values to hosts
messages   has what the API takes and returns; `checks` bounds the input, `grants` makes the output
records    has a sandbox as it is stored, and the deltas that go to the workers
catalog    makes a sandbox's policy from a named policy, params and added rules
keys       derives tokens, and encrypts handed-over values
meters     counts against quotas, across the workers of a replica
protected  lists the addresses that no sandbox may reach
database   holds what differs between SQLite and PostgreSQL, beside `tables` and migrations/
sessions   gives up on a silent PostgreSQL; `reserve` keeps room in SQLite for revocations

Workers import neither the web framework nor the database library.
"""
