"""The verdicts on traffic, and the rewriting of one request and its response.

Nothing here does I/O. The driver in `proxy` passes in bytes and secret values, and each step
returns what may go on the wire or raises a `refusal.Refusal`. The clock is read only to stamp an
audit event or a refusal. The linters' settings in pyproject.toml hold both rules.

Start with `exchange`, which holds these steps for one request, and then read `request`.

1. Parse    `heads` validates a `message`, using `headers`. `client_info` checks that the request
            agrees with its connection.
2. Judge    `request` is the one judge. It asks `request_credentials` whose each credential is,
            `protocols` what the request does, and the policy whether that is allowed.
3. Build    `upstream` makes the request for the origin. `offers` narrows its compression, `mirror`
            readdresses it, and `sigv4` signs it again.
4. Scrub    `response` picks a scrubber from `scrub`, `codings` or `stored_codings`.
            `issued` seals new credentials, with `cookies`, `token_requests`, `upload_logins` and
            `token_responses`.
5. Record   `events` describes the exchange. `attempts` names the secrets of a refused request.

`connection` judges a connection before any request, and `login` a git command over SSH or a
PostgreSQL login. `described` puts a URL before the same judges, for `policy explain`, `policy test`
and replays of a log.

Real secret values come in as `upstream.FetchedSecrets`, or in a response that `issued` is about to
seal. They reach only the request that `upstream` builds and `sigv4` signs, the edits that it is
built with, the messages that `websocket.Swapper` rewrites, the matchers in `scrub`, and the client
certificate that an Exchange keeps for its dial. `caches` says which of these outlast a request. A
verdict holds only placeholders and sealed values.

The other modules serve these. `credentials` reads one credential, and `bodies` a form or JSON, with
`multipart` and `shallow`. `aws_errors` words a refusal for AWS's clients. `caches` holds the
parsed messages and secrets that requests share.
"""
