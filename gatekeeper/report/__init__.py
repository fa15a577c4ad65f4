"""A log summed up in one pass and bounded memory.

events -> tally (over timeline and ranking) -> advice (rules, from the policy's learn) -> page
"""
