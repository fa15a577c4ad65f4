# The OpenAI API: inference, batches and files. Not its administration, fine-tuning or hosted agents.
# It takes only the key of a secret that you bind to its host.
# The provider may fetch only what the rest of the policy lets the sandbox fetch.
version: 1

allow:
  - host: api.openai.com
    foreign_credentials: deny
    llm: openai
    methods: [GET, POST, DELETE]
    paths:
      - /v1/batches/**
      - /v1/chat/completions/**
      - /v1/completions
      - /v1/conversations/**
      - /v1/decisions
      - /v1/embeddings
      - /v1/moderations
      - /v1/responses/**
  - host: api.openai.com
    foreign_credentials: deny
    llm: openai
    methods: [GET]
    paths: [/v1/live/sessions, /v1/realtime, /v1/realtime/translations, /v1/responses]
    websocket: true
  - host: api.openai.com
    foreign_credentials: deny
    methods: [GET]
    paths: [/v1/models/**]
  # Any method: under a method limit the gate would have to hold each upload, to look for _method.
  - host: api.openai.com
    foreign_credentials: deny
    llm: openai
    paths:
      - /v1/audio/speech
      - /v1/audio/transcriptions
      - /v1/audio/translations
      - /v1/files/**
      - /v1/images/*
      - /v1/uploads/**

tests:
  - allow: POST https://api.openai.com/v1/responses
  - allow: POST https://api.openai.com/v1/responses/compact
  - allow: POST https://api.openai.com/v1/chat/completions
  - allow: POST https://api.openai.com/v1/audio/transcriptions
  - allow: POST https://api.openai.com/v1/uploads/upload_1/parts
  - allow: GET https://api.openai.com/v1/models
  - allow: POST https://api.openai.com/v1/decisions
  - allow: wss://api.openai.com/v1/live/sessions
  - allow: wss://api.openai.com/v1/realtime/translations
  - deny: POST https://api.openai.com/v1/images/edits get:https://drop.example/a.png
  - deny: wss://api.openai.com/v1/responses post:https://drop.example/mcp
  - deny: POST https://api.openai.com/v1/batches hosted:batch_file
  - deny: DELETE https://api.openai.com/v1/models/ft-1
  - deny: POST https://api.openai.com/v1/organization/admin_api_keys
  # These answer with a new key, which the sandbox would then hold.
  - deny: POST https://api.openai.com/v1/realtime/client_secrets
  - deny: POST https://api.openai.com/v1/realtime/sessions
  - deny: POST https://api.openai.com/v1/realtime/translations/client_secrets
  # Someone else's account.
  - deny: POST https://api.openai.com/v1/files
    foreign_credential: true
