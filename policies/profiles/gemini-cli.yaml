# The profile of `gatekeeper run gemini`. To build on it, write `include: [gemini-cli]`.
# The name `gemini` belongs to the preset for the API alone.
version: 1

include:
  - gemini

secrets:
  GEMINI_API_KEY:
    from: env:GEMINI_API_KEY
    hosts: [generativelanguage.googleapis.com]
    optional: true

run:
  agent: gemini
  home: project
  discover: [registries, git]
  env:
    - GEMINI_CLI_TRUST_WORKSPACE=true
    # It cannot start its own sandbox inside this one.
    - GEMINI_SANDBOX=false
    - GEMINI_MODEL

tests:
  - allow: POST https://generativelanguage.googleapis.com/v1beta/models/gemini-pro:generateContent
    secret: GEMINI_API_KEY
  # Signing in would hand the sandbox a real token.
  - deny: POST https://oauth2.googleapis.com/token
  - deny: POST https://paste.example/
