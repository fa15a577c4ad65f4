"""Answers questions about policies. No verdict of the gate depends on anything here.

`policy diff`, from the top down:
  versions            reads a policy from disk or from a git commit
  every_value         compares for every value of the params, with param_values and masked_changes
  compare             compares two loaded policies, with diff, merged_rules and run_changes
  asked_changes       adds what changes if a person approves every question
  diff                judges the same requests under both policies, and gathers them in changes
  request_samples     picks those requests, with samples, action_samples and resolved_addresses

`policy check`:
  lint                lists the findings. The larger checks are ineffective_limits, no_effect,
                      narrow_denies, push_bypasses and unread_prompts

The other commands:
  testing             runs a policy's `tests:`
  traffic             judges logged requests again
  learn               proposes rules for them, which proposal_text writes out
  init                writes a first policy from what registries and registry_settings find
"""
