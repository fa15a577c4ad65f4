"""Keeps a sandboxed command from making the host's git run a program.

A repository that exists at the start is protected by mounts. A mount cannot protect a repository
that the command creates, so all writable folders are checked when the command ends.

files            reads git's own files, and has git parse them
config_edits     compares and edits configs
harmless         the settings and hooks that are known to run no program
remotes          the record of the remotes that a command added or changed
trusted_remotes  the remotes that are not in that record

At the start
enclosing        shares the repository around a subfolder or a linked worktree
index_names      decides which of its files count as tracked, and so are shown
locks            protects config, hooks and the files that point to them
baseline         records what the repositories held, which is the user's own
user_settings    the part of the user's global settings that applies inside
private_files    gives the sandbox its own config and hooks
commit_filter    keeps hidden files out of the command's commits
clone_wrapper    lets clone_here put a clone into an empty working folder

During the run
private_config   checks the host's changes to a config, and passes them on to the sandbox
submodules       checks the new repositories that the host's git would enter unasked

At the end
copy_back        copies the command's harmless changes to the real config
final_check      finds every repository in the writable folders
checker          judges one repository against the baseline
quarantine       makes git refuse a repository that failed
"""
