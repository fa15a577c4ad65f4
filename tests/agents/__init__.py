"""Real agents and SDKs, under `gatekeeper run`, against mock model APIs on loopback.

internet    Internet: answers for real host names, so the shipped presets are tested unchanged
models      Models: the three APIs, which reply from a script
programs    the pinned agents of scripts/install-vendors, and how to start each one
"""
