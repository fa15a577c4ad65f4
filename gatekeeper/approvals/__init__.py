"""Requests that wait for a person. `policy.asking` says which these are.

    each worker                  one for each gate                   people
    waiters ──Submission──>      queue, with its `entries`   <──     `live.api`
            <──Outcome────             └──> webhook
            <──Answered───

A worker keeps no answer of its own. It submits a question, and submits it again when it hears of an
answer. So the queue alone hands out each approval, once, however many workers and replicas ask.
On a gateway the queue is `control.approvals`, which keeps the entries in the store.

messages   has what travels between the two
entries    decides, without I/O, what a submission or an answer does to a sandbox's entries
"""
