"""A mock of the agents' OAuth issuers, which spends each refresh token and notices a second use."""

import gzip
import json
import time
from base64 import urlsafe_b64encode
from urllib.parse import parse_qsl

from tests.support.canary import issued
from tests.support.wire import Reply

CODE = "code-from-the-browser"
SCOPES = "user:inference user:profile user:sessions:claude_code"
ACCOUNT = {"chatgpt_account_id": "workspace-1", "chatgpt_plan_type": "plus", "chatgpt_user_id": "u"}


def jwt(claims, signature):
    parts = (urlsafe_b64encode(json.dumps(part).encode()) for part in ({"alg": "RS256"}, claims))
    return b".".join(parts).decode().replace("=", "") + "." + signature


def _json(value, status=200):
    return Reply(json.dumps(value).encode(), {"Content-Type": "application/json"}, status)


class Issuer:
    def __init__(self, origins, agent):
        self.origin = origins.https(self._answer)
        self.agent, self.seconds = agent, 3600
        self.grants, self.access_tokens, self.reused = [], [], False
        self._refresh_token = self._client = None

    def _answer(self, request):
        if request.target.endswith("/deviceauth/usercode"):
            return _json({"device_auth_id": "device", "user_code": "ABCD-1234", "interval": "0"})
        if request.target.endswith("/deviceauth/token"):
            return _json({"authorization_code": CODE, "code_challenge": "c", "code_verifier": "v"})
        if not request.target.endswith("/oauth/token"):
            return _json({})
        is_json = "json" in request["content-type"]
        grant = json.loads(request.body) if is_json else dict(parse_qsl(request.body.decode()))
        self.grants.append(grant["grant_type"])
        if grant.get("code") == CODE:
            self._client = grant["client_id"]
        elif "subject_token" in grant:  # Codex trades its ID token for an API key.
            return _json({"access_token": issued(9999, "sk-")})
        elif (grant.get("refresh_token"), grant["client_id"]) != (
            self._refresh_token,
            self._client,
        ):
            self.reused = True
            return _json({"error": "invalid_grant"}, 400)
        reply = _json(self._tokens(len(self.grants) * 3))
        if "gzip" not in (request["accept-encoding"] or ""):
            return reply
        return Reply(gzip.compress(reply.body), reply.headers | {"Content-Encoding": "gzip"})

    def _tokens(self, number):
        if self.agent == "claude":
            tokens = {"access_token": issued(number, "sk-ant-oat01-"), "expires_in": self.seconds}
            tokens |= {"refresh_token": issued(number + 1, "sk-ant-ort01-"), "scope": SCOPES}
            tokens["account"] = {"uuid": "user-1", "email_address": "user@example.test"}
            tokens["organization"] = {"uuid": "organisation-1"}
        else:
            claims = {"exp": int(time.time()) + self.seconds, "email": "user@example.test"}
            claims["https://api.openai.com/auth"] = ACCOUNT
            tokens = {"access_token": jwt(claims, issued(number))}
            tokens["id_token"] = jwt(claims, issued(number + 2))
            tokens["refresh_token"] = issued(number + 1, "rt_")
        self._refresh_token = tokens["refresh_token"]
        self.access_tokens.append(tokens["access_token"])
        return tokens | {"token_type": "Bearer"}
