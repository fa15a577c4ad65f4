# The profile of `gatekeeper run codex`. To build on it, write `include: [codex]`.
version: 1

include:
  - openai

deny:
  # Codex asks this host for a list of models at each start, and does without the answer.
  - {host: chatgpt.com, reason: This profile uses an API key and no ChatGPT sign-in.}

secrets:
  OPENAI_API_KEY:
    from: env:OPENAI_API_KEY
    hosts: [api.openai.com]
    prefix: sk-
    optional: true
  CODEX_API_KEY:
    from: env:CODEX_API_KEY
    hosts: [api.openai.com]
    prefix: sk-
    optional: true

run:
  agent: codex
  home: project
  discover: [registries, git]
  # Codex cannot start its own sandbox inside this one, and every shell call would fail.
  args:
    codex: [-c, sandbox_mode=danger-full-access]

tests:
  - allow: POST https://api.openai.com/v1/responses
    secret: OPENAI_API_KEY
  # Signing in would hand the sandbox a real token.
  - deny: POST https://auth.openai.com/oauth/token
  - deny: POST https://paste.example/
