"""Translates between a policy and the egress settings of other sandboxes.

Every vendor's rules are read as an ACL: a list of entries, of which the first match wins.

An import (`importer`) goes through these modules:

    parsers, code_parsers   parse the file into a tree of `settings`
    dialects/*              read the settings into a `vendor_policy`, and account for every key
    convert                 turns the ACL into allow and deny rules
    allowlist, policy_text  simplify the rules, and write them as YAML

An export (`exporter`) picks the nearest entries (`candidates`), has the dialect write them, and
reads that text back as above. It drops the entries that allow more than the policy, and repeats.

`table` says what each vendor's rules mean, in the types of `model`. `compare` finds the requests
on which two policies differ, with the help of `equivalent_names`. `ranges` subtracts ports and
addresses.
"""
