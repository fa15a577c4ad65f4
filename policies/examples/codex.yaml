# Codex CLI with an API key that it never holds, and read-only GitHub.
#
#   gatekeeper run --policy codex.yaml -- codex exec "fix the failing test"
#
# `gatekeeper run codex` needs no policy, and is the one for interactive use.
# ChatGPT sign-in stays closed. `gatekeeper policy init` prints the lines for your registries.
version: 1

include:
  - openai
  - github-read

secrets:
  OPENAI_API_KEY:
    from: env:OPENAI_API_KEY
    hosts: [api.openai.com]
    aliases: [CODEX_API_KEY]  # the one that `codex exec` reads
    prefix: sk-

run:
  # Codex cannot start its own sandbox inside this one, and every shell call would fail.
  args:
    codex: [-c, sandbox_mode=danger-full-access]

tests:
  - allow: POST https://api.openai.com/v1/responses
    secret: OPENAI_API_KEY
  - allow: POST https://github.com/acme/app.git/git-upload-pack
  - deny: POST https://github.com/acme/app.git/git-receive-pack
  - deny: wss://api.openai.com/v1/responses get:https://paste.example/a.png
  # Signing in to a stranger's account would be a way to upload.
  - deny: POST https://auth.openai.com/oauth/token
  - deny: POST https://paste.example/
