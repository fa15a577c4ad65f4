"""The API through which a person sees and steers a running gate.

api           the calls, without a web framework: approvals, events and open connections
feed          gives each reader the events as they happen, and sums what it cannot take
connections   lists what one worker has open
workers       what the calls need of a gate's workers, wherever those run
local         the routes of `run` and a single `serve`
local_socket  serves those on a Unix socket, to nobody inside a sandbox

A gateway serves the same calls through `control.live_routes`. `live_client` is the client of both.
"""
