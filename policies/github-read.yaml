# GitHub, read-only: clone, fetch, LFS downloads, archives, release assets, the artifacts and logs
# of Actions, and the reads of the REST and GraphQL APIs.
version: 1

allow:
  - {host: github.com, methods: [GET, HEAD]}
  # A fetch is a POST. As a plain rule, it survives an export.
  - {host: github.com, methods: [POST], paths: [/*/*/git-upload-pack]}
  # One LFS call asks for downloads and for uploads: only its body tells them apart.
  - host: github.com
    git: {repos: ["*/*"], lfs: download}
  - {host: api.github.com, methods: [GET, HEAD]}
  # Queries, such as those of `gh pr list`, and no mutations.
  - {host: api.github.com, methods: [POST], graphql: {}}
  - {host: codeload.github.com, methods: [GET, HEAD]}
  - {host: raw.githubusercontent.com, methods: [GET, HEAD]}
  # Storage. It takes signed links, so bind no token to these hosts.
  - {host: github-cloud.githubusercontent.com, methods: [GET, HEAD]}
  - {host: github-cloud.s3.amazonaws.com, methods: [GET, HEAD]}
  - {host: media.githubusercontent.com, methods: [GET, HEAD]}
  - {host: objects.githubusercontent.com, methods: [GET, HEAD]}
  - {host: release-assets.githubusercontent.com, methods: [GET, HEAD]}
  # Artifacts and logs. Anyone can register another name of this form, so each one is listed.
  - {host: results-receiver.actions.githubusercontent.com, methods: [GET, HEAD]}
  - {host: productionresultssa0.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa1.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa2.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa3.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa4.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa5.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa6.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa7.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa8.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa9.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa10.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa11.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa12.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa13.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa14.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa15.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa16.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa17.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa18.blob.core.windows.net, methods: [GET, HEAD]}
  - {host: productionresultssa19.blob.core.windows.net, methods: [GET, HEAD]}

deny:
  - host: api.github.com
    paths: [/copilot_internal/**/token]
    reason: This answers with a real token for Copilot.

tests:
  - allow: GET https://github.com/acme/app.git/info/refs
  - allow: POST https://github.com/acme/app.git/git-upload-pack
  - allow: POST https://github.com/acme/app/git-upload-pack
  - allow: https://github.com/acme/app.git lfs:download
  - allow: GET https://github-cloud.githubusercontent.com/alambic/media/1/0a/1b/0a1b
  - allow: GET https://api.github.com/repos/acme/app/pulls
  - allow: https://api.github.com/graphql query:repository
  - allow: GET https://productionresultssa7.blob.core.windows.net/actions-results/1/a.zip
  - deny: GET https://productionresultssa77.blob.core.windows.net/actions-results/1/a.zip
  - deny: https://api.github.com/graphql mutation:updateRef
  - deny: GET https://api.github.com/copilot_internal/v2/token
  - deny: POST https://github.com/acme/app.git/git-receive-pack
  - deny: https://github.com/acme/app.git push:refs/heads/main
  - deny: https://github.com/acme/app.git lfs:upload
  - deny: POST https://github.com/acme/app.git/info/lfs/locks
  - deny: PUT https://github-cloud.s3.amazonaws.com/alambic/media/1/0a/1b/0a1b
  - deny: POST https://api.github.com/gists
  - deny: POST https://api.github.com/graphql
