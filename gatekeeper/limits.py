"""Sizes (bytes) and deadlines (seconds) that bound what a peer can cost the gate."""

from dataclasses import dataclass

KIB = 1024
MIB = 1024 * KIB


@dataclass(frozen=True, slots=True)
class Limits:
    head_bytes: int = 64 * KIB
    hello_bytes: int = 32 * KIB
    held_body_bytes: int = 8 * MIB
    prompt_bytes: int = 128 * MIB  # It takes the place of held_body_bytes under llm:.
    addon_body_bytes: int = 128 * MIB
    held_total_bytes: int = 256 * MIB
    memory_bytes: int = 320 * MIB  # On a gateway, it covers those bodies and all connections.
    # A scrubbed body may inflate to inflate_bytes plus inflate_ratio times its size.
    inflate_bytes: int = 32 * MIB
    inflate_ratio: int = 200
    connections: int = 20_000
    audit_file_bytes: int = 100 * MIB
    audit_files: int = 10
    audit_share_bytes: int = 16 * KIB  # A gateway's sandbox may add this much to the log a second.
    refusals_per_second: int = 200

    handshake_timeout: float = 10
    head_timeout: float = 30
    connect_timeout: float = 10
    addon_timeout: float = 10
    ask_timeout: float = 120
    # Model calls can be silent for many minutes.
    first_byte_timeout: float = 900
    idle_timeout: float = 900
    # A client that has closed its half has most likely left.
    half_close_timeout: float = 5
    drain_timeout: float = 25
