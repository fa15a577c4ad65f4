"""The record of what the gate decided.

    event -> recorder -> metrics -> share (between workers) -> exposition -> status (/metrics)
                      -> privacy, summaries (floods) -> lines -> spool (a thread) -> sinks
    reader (one file) -> logs (many, rotated) -> selection -> lines

Nothing is imported here, so that commands which only read a log start at once.
"""
