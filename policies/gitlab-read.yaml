# GitLab.com, read-only: clone, fetch, LFS downloads, archives, and the reads of its APIs.
version: 1

allow:
  - {host: gitlab.com, methods: [GET, HEAD]}
  # A fetch is a POST. As a plain rule, it survives an export.
  - {host: gitlab.com, methods: [POST], paths: [/**/*.git/git-upload-pack]}
  # One LFS call asks for downloads and for uploads: only its body tells them apart.
  - host: gitlab.com
    git:
      repos: ["*/*", "*/*/*", "*/*/*/*", "*/*/*/*/*", "*/*/*/*/*/*"]
      lfs: download
  - {host: gitlab.com, methods: [POST], paths: [/api/graphql], graphql: {}}
  # The batch answer can name a token of GitLab's own for each download.
  - host: gitlab.com
    methods: [GET]
    paths: [/**/*.git/gitlab-lfs/objects/*]
    foreign_credentials: allow

deny:
  # Groups nest, hence ** above. The API and the web editor end their paths with a name that the
  # client chooses, which could be made to look like a fetch.
  - host: gitlab.com
    methods: [POST]
    paths:
      - /api/**/git-upload-pack
      - /api/**/git-receive-pack
      - /api/**/info/lfs/objects/batch
      - /**/-/**/git-upload-pack
      - /**/-/**/git-receive-pack
      - /**/-/**/info/lfs/objects/batch
    reason: This is a write whose path only ends like one of git's.
  - host: gitlab.com
    paths: [/jwt/auth, /jwt/auth.*]
    reason: This answers with a real token that can push to the container registry.

tests:
  - allow: GET https://gitlab.com/acme/team/app.git/info/refs
  - allow: POST https://gitlab.com/acme/team/app.git/git-upload-pack
  - allow: https://gitlab.com/acme/team/app.git lfs:download
  - allow: GET https://gitlab.com/acme/app.git/gitlab-lfs/objects/0a1b
  - allow: GET https://gitlab.com/api/v4/projects/acme%2Fapp
  - deny: POST https://gitlab.com/acme/app.git/git-receive-pack
  - deny: https://gitlab.com/acme/team/app.git lfs:upload
  - deny: POST https://gitlab.com/api/v4/projects/1/a git:handshake
  - deny: PUT https://gitlab.com/acme/app.git/gitlab-lfs/objects/0a1b/12
  - deny: POST https://gitlab.com/api/v4/projects/1/repository/files/a.git/git-upload-pack
  - deny: POST https://gitlab.com/acme/app/-/create/main/a.git/git-upload-pack
  - allow: https://gitlab.com/api/graphql query:project
  - deny: https://gitlab.com/api/graphql mutation:commitCreate
  - deny: GET https://gitlab.com/jwt/auth
  - deny: POST https://gitlab.com/api/graphql
