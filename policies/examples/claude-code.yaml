# Claude Code with an API key that it never holds, and read-only GitHub.
#
#   gatekeeper run --policy claude-code.yaml -- claude
#
# `gatekeeper run claude` needs no policy, and also keeps your history and settings.
# Telemetry, updates and subscription sign-in stay closed. CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
# keeps their refusals out of the log. `gatekeeper policy init` prints the lines for your registries.
version: 1

include:
  - anthropic
  - github-read

allow:
  # An interactive first start gives up unless both of these answer.
  - {host: api.anthropic.com, methods: [GET, HEAD], paths: [/, /api/hello]}
  - {host: platform.claude.com, methods: [GET], paths: [/v1/oauth/hello]}
  # Settings that your organisation manages, and the check that WebFetch makes before each fetch.
  - host: api.anthropic.com
    methods: [GET]
    paths: [/api/claude_cli/bootstrap, /api/claude_code/**, /api/web/domain_info]

secrets:
  ANTHROPIC_API_KEY:
    from: env:ANTHROPIC_API_KEY
    hosts: [api.anthropic.com]
    prefix: sk-ant-

tests:
  - allow: POST https://api.anthropic.com/v1/messages
    secret: ANTHROPIC_API_KEY
  - allow: GET https://api.anthropic.com/api/hello
  - allow: GET https://platform.claude.com/v1/oauth/hello
  - allow: POST https://github.com/acme/app.git/git-upload-pack
  - deny: POST https://github.com/acme/app.git/git-receive-pack
  - deny: POST https://api.anthropic.com/v1/messages get:https://paste.example/a.png
  # Signing in to a stranger's account would be a way to upload.
  - deny: POST https://platform.claude.com/v1/oauth/token
  - deny: POST https://paste.example/
