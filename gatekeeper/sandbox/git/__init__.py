"""Keeps a sandboxed command from making the host's git run a program.

A repository that exists at the start is protected by mounts. A mount cannot protect a repository
that the command creates, so all writable folders are checked when the command ends.

files          reads git's own files, and has git parse them
harmless       the settings and hooks that are known to run no program
user_settings  the part of the user's global settings that applies inside

At the start
locks          makes config, hooks and the files that point to them read-only
baseline       records what the repositories held, which is the user's own

At the end
final_check    finds every repository in the writable folders
checker        judges one repository against the baseline
quarantine     makes git refuse a repository that failed
journal        lets the next run finish the check if this one is killed
"""
