"""The command line, which only parses and prints.

`main` lists the commands. Each has a module of its name, and `policy` has its subcommands in
`policy_*`. What several commands share is in `options` and `policy_shared`; each `*_options` has a
group of options as a dataclass, which `options.grouped` spreads over a command. `parsing`
refuses, for every command, an option whose value would be dropped.
"""
