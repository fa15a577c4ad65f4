# The profile of `gatekeeper run codex`. To build on it, write `include: [codex]`.
version: 1

include:
  - openai

allow:
  # A ChatGPT subscription's models, settings and usage. Hosted tasks and connectors stay closed.
  - host: chatgpt.com
    llm: openai
    methods: [GET, POST]
    paths: [/backend-api/codex/responses/**]
    websocket: true
  - host: chatgpt.com
    methods: [GET]
    paths:
      - /backend-api/codex/models
      - /backend-api/wham/accounts/check
      - /backend-api/wham/settings/user
      - /backend-api/wham/usage

deny:
  - {host: auth.openai.com, reason: "Sign in with `gatekeeper login codex`, outside the sandbox."}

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
  # `gatekeeper login codex` saves this one, and the gate renews it.
  CODEX_LOGIN:
    from: {login: "https://auth.openai.com/oauth/token"}
    hosts: [chatgpt.com]
    jwt: true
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
  - allow: POST https://chatgpt.com/backend-api/codex/responses
    secret: CODEX_LOGIN
  - deny: POST https://chatgpt.com/backend-api/codex/responses get:https://paste.example/a.png
  # A login to a stranger's account would be a way to upload, so only `gatekeeper login` signs in.
  - deny: POST https://auth.openai.com/oauth/token
  - deny: POST https://paste.example/
