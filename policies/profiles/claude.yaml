# The profile of `gatekeeper run claude`. To build on it, write `include: [claude]`.
version: 1

include:
  - anthropic

allow:
  # An interactive start gives up unless both of these answer.
  - {host: api.anthropic.com, methods: [GET, HEAD], paths: [/, /api/hello]}
  - {host: platform.claude.com, methods: [GET], paths: [/v1/oauth/hello]}
  # Settings that your organisation manages, and the check that WebFetch makes before each fetch.
  - host: api.anthropic.com
    methods: [GET]
    paths: [/api/claude_cli/bootstrap, /api/claude_code/**, /api/web/domain_info]
  # A subscription's plan and usage.
  - {host: api.anthropic.com, methods: [GET], paths: [/api/oauth/profile, /api/oauth/usage]}

deny:
  - host: platform.claude.com
    paths: [/v1/oauth/token]
    reason: Sign in with `gatekeeper login claude`, outside the sandbox.

secrets:
  ANTHROPIC_API_KEY:
    from: env:ANTHROPIC_API_KEY
    hosts: [api.anthropic.com]
    prefix: sk-ant-
    optional: true
  # `claude setup-token` makes this one from a subscription.
  CLAUDE_CODE_OAUTH_TOKEN:
    from: env:CLAUDE_CODE_OAUTH_TOKEN
    hosts: [api.anthropic.com]
    prefix: sk-ant-oat01-
    optional: true
  # `gatekeeper login claude` saves this one, and the gate renews it.
  CLAUDE_LOGIN:
    from: {login: "https://platform.claude.com/v1/oauth/token"}
    hosts: [api.anthropic.com]
    prefix: sk-ant-oat01-
    optional: true

run:
  agent: claude
  home: project
  discover: [registries, git]
  env:
    - CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=1
    - CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1
    - ANTHROPIC_MODEL

tests:
  - allow: POST https://api.anthropic.com/v1/messages
    secret: ANTHROPIC_API_KEY
  - allow: GET https://platform.claude.com/v1/oauth/hello
  # A login to a stranger's account would be a way to upload, so only `gatekeeper login` signs in.
  - deny: POST https://platform.claude.com/v1/oauth/token
  - deny: POST https://paste.example/
