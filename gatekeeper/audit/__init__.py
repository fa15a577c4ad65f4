"""The record of what the gate decided.

Writing:
    event       one decision, in the stored format
    recorder    gives each event an id, and passes it to the log, the metrics and any subscribers
    privacy     leaves out the paths that the operator does not want kept
    log_writer  batches lines, and notices when the log fails; `summaries` sums up floods for it
    shares      bounds what each sandbox of a gateway adds to the log
    lines       formats an event as JSON, or for a terminal
    spool       writes the batches in a thread, to one of the `sinks`
    chain       links and signs the lines as they are written; `notices` are about the log itself

Metrics:
    metrics     counts one worker's events; `aggregate` keeps those of all workers
    exposition  prints them for Prometheus; `status` serves that page and the health checks

Reading:
    reader      reads one file, and `logs` reads many with their rotated copies
    unfinished  pairs the lines of open exchanges with their final events
    integrity   checks the chain, for `log --verify`
    selection   picks events by sandbox, time and verdict

Nothing is imported here, so that commands which only read a log start at once.
"""
