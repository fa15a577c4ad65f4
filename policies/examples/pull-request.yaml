# An agent clones one repository, pushes only to agent/**, opens a pull request and reads one
# bucket. It holds placeholders only, and its GitHub token is revoked when it ends.
#
#   gatekeeper run --policy pull-request.yaml --param repo=acme/app -- ./task.sh
#
# Put in your own app ID, key file, bucket and region, and add your model's preset. It needs
# the `github` extra and the AWS CLI on the gate's machine.
version: 1
params: [repo]

allow:
  - host: github.com
    git:
      repos: ["${repo}"]
      push: [refs/heads/agent/**]
  # What `gh pr create` needs. The API's other writes could move a branch without a push.
  - host: api.github.com
    graphql:
      mutations: [createPullRequest]
  - host: api.github.com
    methods: [GET]
    # The link to a list's next page names the repository by number. The token opens no other
    # private one.
    paths: ["/repos/${repo}/**", /repositories/*/**]
  - host: acme-reports.s3.eu-west-1.amazonaws.com
    methods: [GET, HEAD]

secrets:
  GITHUB_TOKEN:
    from:
      github_app: 123456
      private_key: file:~/.config/gatekeeper/github-app.pem
      repos: ["${repo}"]
      permissions: {contents: write, pull_requests: write}
    hosts: [github.com, api.github.com]
    aliases: [GH_TOKEN]
  AWS_SECRET_ACCESS_KEY:
    from: {command: aws configure export-credentials, uses: [file:~/.aws]}
    hosts: [acme-reports.s3.eu-west-1.amazonaws.com]
    aws: {services: [s3], regions: [eu-west-1]}

tests:
  - allow: https://github.com/${repo} fetch
    secret: GITHUB_TOKEN
  - allow: https://github.com/${repo}.git push:refs/heads/agent/fix
    secret: GITHUB_TOKEN
  - deny: https://github.com/${repo}.git push:refs/heads/main
  - deny: https://github.com/${repo}.git push:refs/heads/agent/fix push:refs/tags/v1
  - deny: https://github.com/${repo}.git delete:refs/heads/agent/fix
  - deny: https://github.com/stranger/drop.git push:refs/heads/agent/fix
  - allow: https://api.github.com/graphql query:repository mutation:createPullRequest
    secret: GITHUB_TOKEN
  - deny: https://api.github.com/graphql mutation:updateRef
  - deny: https://api.github.com/graphql mutation:mergePullRequest
  - allow: GET https://api.github.com/repositories/42/pulls?page=2
  - deny: PATCH https://api.github.com/repos/${repo}/git/refs/heads/main
  - allow: GET https://acme-reports.s3.eu-west-1.amazonaws.com/2030/sales.csv
    secret: AWS_SECRET_ACCESS_KEY
  - deny: PUT https://acme-reports.s3.eu-west-1.amazonaws.com/2030/sales.csv
  - deny: GET https://other.s3.eu-west-1.amazonaws.com/
