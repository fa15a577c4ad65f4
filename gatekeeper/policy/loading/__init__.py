"""Turns a policy's text into a Policy, and reports all of its problems at once.

loader          runs the steps below for a file and its includes
template        loads one policy for many values of its params, and keeps what they share
file_context    passes params and grants to a file
document        parses YAML into a tree that keeps line numbers
reader, params  read typed values from that tree, and fill in `${name}`
read_rules      reads `allow:` and `deny:`, with read_protocols for `git:` and its like
read_secrets    reads `secrets:`, with read_sources for `from:` and read_shapes for placeholders
read_run        reads `run:`
read_tests      reads `tests:`
conflicts       finds entries that cannot be enforced together
folder          lists the named policies in a folder
schema          describes the same keys to editors
"""
