"""A subscription's login in the state folder. All runs share it, and it holds no token in clear."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from secrets import token_hex
from typing import TYPE_CHECKING, Any

import msgspec

from gatekeeper.broker.sources import Unavailable
from gatekeeper.state import placeholder_key, replace_file

if TYPE_CHECKING:
    from gatekeeper.broker.services.chain import RefreshTokenChain

NOT_SIGNED_IN = "nobody is signed in; use `gatekeeper login`"


class LoginRecord(msgspec.Struct):
    chain: str  # With the state folder's key, this names and encrypts the file of tokens.
    client_id: str
    account: dict[str, Any]  # This is the agent's own login file, without its tokens.


class SavedLogin:
    def __init__(self, state: Path, token_url: str) -> None:
        self._state = state
        self.path = state / "logins" / f"{sha256(token_url.encode()).hexdigest()[:16]}.json"

    def read(self) -> LoginRecord:
        try:
            return msgspec.json.decode(self.path.read_bytes(), type=LoginRecord)
        except FileNotFoundError:
            raise Unavailable(NOT_SIGNED_IN) from None
        except (OSError, msgspec.DecodeError):
            raise Unavailable(f"cannot read {self.path}; use `gatekeeper login` again") from None

    def tokens(self, record: LoginRecord) -> "RefreshTokenChain":
        from gatekeeper.broker.services.chain import RefreshTokenChain

        return RefreshTokenChain(self._state, placeholder_key(self._state).hex() + record.chain)

    def save(self, refresh_token: str, client_id: str, account: dict[str, Any]) -> None:
        """Replaces any earlier login. Raises Unavailable and OSError."""
        record = LoginRecord(token_hex(16), client_id, account)
        with self.tokens(record) as chain:
            chain.token = refresh_token
            chain.save()
        self.forget()
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        replace_file(self.path, msgspec.json.encode(record))

    def forget(self) -> bool:
        """Returns False if there was no login. A running gate notices at its next request."""
        if not self.path.exists():
            return False
        # The lock lets a renewal finish, which would otherwise write the tokens again.
        with suppress(Unavailable), self.tokens(self.read()) as chain:
            chain.path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)
        return True
