# The Hugging Face Hub, downloads only. Not uploads, inference or running Spaces.
version: 1

allow:
  - {host: huggingface.co, methods: [GET, HEAD]}
  - {host: hf.co, methods: [GET, HEAD]}
  # A read, though it is sent as POST. A revision may hold slashes, as refs/pr/1 does.
  - host: huggingface.co
    methods: [POST]
    paths:
      - /api/buckets/*/*/paths-info
      - /api/datasets/*/*/paths-info/**
      - /api/models/*/*/paths-info/**
      - /api/spaces/*/*/paths-info/**
  # Storage. It takes signed links and tokens of its own, so bind HF_TOKEN to huggingface.co alone.
  - {host: "*.cdn.hf.co", methods: [GET, HEAD]}
  - {host: "*.xethub.hf.co", methods: [GET, HEAD]}
  - {host: "*.xethub-eu.hf.co", methods: [GET, HEAD]}
  - {host: cdn-lfs.hf.co, methods: [GET, HEAD]}
  - {host: cdn-lfs-eu-1.hf.co, methods: [GET, HEAD]}
  - {host: cdn-lfs-us-1.hf.co, methods: [GET, HEAD]}

deny:
  - host: huggingface.co
    paths: &tokens [/api/**/xet-write-token/**, /api/spaces/*/*/jwt]
    reason: &reason This answers with a real token that can do more than download.
  - {host: hf.co, paths: *tokens, reason: *reason}

tests:
  - allow: HEAD https://huggingface.co/acme/model/resolve/main/config.json
  - allow: GET https://huggingface.co/api/models/acme/model/xet-read-token/main
  - allow: POST https://huggingface.co/api/datasets/acme/data/paths-info/main
  - allow: POST https://huggingface.co/api/datasets/acme/data/paths-info/refs%2Fconvert%2Fparquet
  - allow: POST https://huggingface.co/api/buckets/acme/files/paths-info
  - allow: GET https://cas-server.xethub.hf.co/v1/reconstructions/0a1b
  - allow: GET https://us.aws.cdn.hf.co/xet-bridge-us/0a1b/2c3d
  - deny: GET https://huggingface.co/api/models/acme/model/xet-write-token/main
  - deny: GET https://hf.co/api/buckets/acme/files/xet-write-token
  - deny: GET https://huggingface.co/api/spaces/acme/demo/jwt
  - deny: POST https://huggingface.co/api/models/acme/model/commit/main
  - deny: POST https://huggingface.co/api/models/acme/paths-info/commit/main
  - deny: POST https://huggingface.co/api/buckets/acme/files/batch
  - deny: POST https://huggingface.co/acme/model.git/git-receive-pack
  - deny: POST https://cas-server.xethub.hf.co/v1/xorbs/default/0a1b
  - deny: GET https://acme-demo.hf.space/
