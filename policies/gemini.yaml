# The Gemini API: inference, caches, batches and files. Not tuning, nor Vertex AI.
# It takes only the key of a secret that you bind to its host.
# The provider may fetch only what the rest of the policy lets the sandbox fetch.
# Its SDKs use /v1 or /v1beta, depending on their age.
version: 1

allow:
  - host: generativelanguage.googleapis.com
    foreign_credentials: deny
    llm: gemini
    methods: [GET, POST]
    paths:
      - /v1/decisions
      - /v1/models/**
      - /v1beta/decisions
      - /v1beta/models/**
      - /v1beta/openai/chat/completions
      - /v1beta/openai/embeddings
      - /v1beta/openai/models/**
  - host: generativelanguage.googleapis.com
    foreign_credentials: deny
    llm: gemini
    methods: [GET, POST, PATCH, DELETE]
    paths:
      - /download/v1/files/**
      - /download/v1beta/files/**
      - /v1/batches/**
      - /v1/cachedContents/**
      - /v1/files/**
      - /v1/interactions
      - /v1/interactions/*
      - /v1/interactions/*/cancel
      - /v1beta/batches/**
      - /v1beta/cachedContents/**
      - /v1beta/files/**
      - /v1beta/interactions
      - /v1beta/interactions/*
      - /v1beta/interactions/*/cancel
  - host: generativelanguage.googleapis.com
    foreign_credentials: deny
    llm: gemini
    methods: [GET]
    paths:
      - /v1/interactions/live
      - /v1beta/interactions/live
      - /ws/google.ai.generativelanguage.*
      # The JavaScript SDK starts that path with two slashes, which gives it these readings too.
      - /*/ws/google.ai.generativelanguage.*
      - /google.ai.generativelanguage.*
    websocket: true
  # Any method: under a method limit the gate would have to hold each upload, to look for _method.
  - host: generativelanguage.googleapis.com
    foreign_credentials: deny
    paths: [/upload/v1/files, /upload/v1beta/files]

tests:
  - allow: POST https://generativelanguage.googleapis.com/v1beta/models/gemini-pro:generateContent
  - allow: POST https://generativelanguage.googleapis.com/v1/models/gemini-pro:streamGenerateContent
  - allow: POST https://generativelanguage.googleapis.com/upload/v1beta/files
  - allow: POST https://generativelanguage.googleapis.com/upload/v1/files
  - allow: GET https://generativelanguage.googleapis.com/v1beta/models
  - allow: GET https://generativelanguage.googleapis.com/v1/files/1:download
  - allow: PATCH https://generativelanguage.googleapis.com/v1/cachedContents/1
  - allow: POST https://generativelanguage.googleapis.com/v1/batches/1:cancel
  - allow: POST https://generativelanguage.googleapis.com/v1/interactions
  - allow: POST https://generativelanguage.googleapis.com/v1/interactions/1/cancel
  - allow: wss://generativelanguage.googleapis.com/v1/interactions/live
  - allow: wss://generativelanguage.googleapis.com//ws/google.ai.generativelanguage.v1beta.Service
  - allow: https://generativelanguage.googleapis.com/v1/interactions get:https://generativelanguage.googleapis.com/v1beta/files/1
  - deny: https://generativelanguage.googleapis.com/v1/interactions get:https://drop.example/a.png
  - deny: https://generativelanguage.googleapis.com/v1/models/gemini-pro:generateContent hosted:url_context
  - deny: POST https://generativelanguage.googleapis.com/v1beta/tunedModels
  - deny: PUT https://storage.googleapis.com/bucket/object
  # These answer with a new key, which the sandbox would then hold.
  - deny: POST https://generativelanguage.googleapis.com/v1alpha/auth_tokens
  - deny: POST https://generativelanguage.googleapis.com/v1/interactions/1/auth_tokens
  - deny: POST https://generativelanguage.googleapis.com/v1beta/interactions/1/auth_tokens
  # Someone else's account.
  - deny: POST https://generativelanguage.googleapis.com/upload/v1beta/files
    foreign_credential: true
