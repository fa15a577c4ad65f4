# The Anthropic API: messages, batches, models and files. Not its administration or hosted agents.
# It takes only the key of a secret that you bind to its host.
# The provider may fetch only what the rest of the policy lets the sandbox fetch.
version: 1

allow:
  - host: api.anthropic.com
    foreign_credentials: deny
    llm: anthropic
    methods: [GET, POST, DELETE]
    paths: [/v1/messages/**]
  - host: api.anthropic.com
    foreign_credentials: deny
    methods: [GET]
    paths: [/v1/models/**]
  # Any method: under a method limit the gate would have to hold each upload, to look for _method.
  - host: api.anthropic.com
    foreign_credentials: deny
    paths: [/v1/files/**]

tests:
  - allow: POST https://api.anthropic.com/v1/messages
  - allow: POST https://api.anthropic.com/v1/messages/count_tokens
  - allow: GET https://api.anthropic.com/v1/messages/batches/msgbatch_1/results
  - allow: GET https://api.anthropic.com/v1/models
  - allow: POST https://api.anthropic.com/v1/files
  - deny: POST https://api.anthropic.com/v1/messages get:https://drop.example/a.png
  - deny: POST https://api.anthropic.com/v1/messages/batches hosted:web_fetch
  - deny: GET https://api.anthropic.com/v1/organizations/api_keys
  - deny: POST https://api.anthropic.com/v1/sessions
  - deny: POST http://api.anthropic.com/v1/messages
  - deny: POST https://api.anthropic.com/v1/files
    foreign_credential: true
