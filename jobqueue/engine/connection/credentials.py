"""Logins that rotate, such as a cloud's short-lived tokens."""

import math
import time
from collections.abc import Callable

from jobqueue.engine.connection.errors import Refused
from jobqueue.engine.connection.url import Login
from jobqueue.model.errors import ConfigError

Credentials = Callable[[], tuple[str, str]]
"""A function that returns a user name and a password."""

# Azure wants a new token three minutes before the old one ends, and issues it five minutes before.
_REFRESH = 30.0
_REFRESH_AFTER_TROUBLE = 0.25


class RotatingLogin:
    """Calls the user's function seldom, and bridges its failures with the last login it gave."""

    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._login: Login | None = None
        self._asked_at = self._refresh_at = -math.inf

    def current(self) -> Login:
        now = time.monotonic()
        if self._login is not None and now < self._refresh_at:
            return self._login
        # Set first, so that other threads go on with the old login while this one waits.
        self._asked_at, self._refresh_at = now, now + _REFRESH
        try:
            answer = self._credentials()
        except Exception as error:
            if self._login is None:
                raise Refused(f"the credentials function raised {error!r:.200}") from None
        else:
            self._login = _to_login(answer)
        return self._login

    def refresh_soon(self) -> None:
        """The server has refused the login, so ask for another soon."""
        self._refresh_at = self._asked_at + _REFRESH_AFTER_TROUBLE


def _to_login(answer: object) -> Login:
    match answer:
        case (str(password),):
            return Login("", password)
        case (str() | None as username, str(password)):
            return Login(username or "", password)
    raise ConfigError(
        f"The credentials function returned a {type(answer).__name__} that is not two strings. "
        'Return a user name and a password, as in ("app", token).'
    )
