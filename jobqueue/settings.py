"""The settings of this process.

A flag wins, then `configure()`, the environment, `[tool.jobqueue]` in pyproject.toml, the default.
"""

import inspect
import os
import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, cast

from jobqueue.model.durations import Duration, to_positive_seconds, to_seconds
from jobqueue.model.encryption import check_keys
from jobqueue.model.errors import ConfigError
from jobqueue.model.on_demand import tomllib
from jobqueue.model.text import mask_urls
from jobqueue.model.wording import did_you_mean


class CredentialProvider(Protocol):
    """What we use of redis-py's class of this name."""

    def get_credentials(self) -> tuple[str] | tuple[str, str]: ...


_BYTES_PER_UNIT = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "tb": 10**12}
_BYTES_PER_UNIT |= {"kib": 2**10, "mib": 2**20, "gib": 2**30, "tib": 2**40}
_LARGEST_REDIS_STRING = 512 * 2**20
_SMALLEST_HISTORY = 64 * 2**10
_LIKE_OUR_HEADING = re.compile(r"(tools?\.)?job[-_ ]?queue", re.IGNORECASE)


@dataclass(frozen=True, repr=False)
class Settings:
    """The defaults are here, and docs/reference.md explains each."""

    url: str = "redis://localhost:6379/0"
    namespace: str = "jobqueue"
    app: tuple[str, ...] = ()
    max_payload: int = 8 * 2**20
    encryption_keys: tuple[str, ...] = ()
    history: float = 24 * 3600
    """For how many seconds ended jobs are kept. With 0, none is."""
    history_size: int = 16 * 2**20
    stall_after: float = 300

    def __repr__(self) -> str:
        return (
            f"Settings(url={mask_urls(self.url)!r}, namespace={self.namespace!r}, "
            f"app={self.app!r}, max_payload={self.max_payload})"
        )


_lock = threading.RLock()
_flags: dict[str, Any] = {}
_configured: dict[str, Any] = {}
_current: Settings | None = None
_credentials: Callable[[], tuple[str, str]] | None = None
_defaults: Callable[[], Mapping[str, object]] = dict

# A fork waits for the lock, so that no child inherits it from a thread that the child lacks.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def current() -> Settings:
    """The settings in force: one object until `configure` or the like changes them."""
    global _current
    if resolved := _current:
        return resolved
    with _lock:
        _current = _current or peek()
        return _current


def peek() -> Settings:
    """The settings as they stand, for while the app is being imported and may yet change them."""
    with _lock:
        in_file = _from_pyproject()
        found = _checked(_defaults()) | in_file
        # REDIS_URL may be meant for a cache, so a library that knows the queue's Redis beats it.
        skips_redis_url = "url" in found and "url" not in in_file
        return Settings(**(found | _from_environment(skips_redis_url) | given()))


def refresh() -> None:
    """Read the environment again. Importing the app may have changed it, as `load_dotenv` does."""
    global _current
    with _lock:
        if _current is not None and _current != peek():
            _current = None


def given() -> dict[str, Any]:
    """What flags and `configure()` have set, which another process could not read for itself."""
    return _configured | _flags


def credentials() -> Callable[[], tuple[str, str]] | None:
    """The function given to `configure`. It is no part of `Settings`, which are plain data."""
    return _credentials


def configure(
    url: str | None = None,
    *,
    namespace: str | None = None,
    app: str | Sequence[str] | None = None,
    max_payload: int | str | None = None,
    encryption_keys: str | Sequence[str] | None = None,
    history: Duration | None = None,
    history_size: int | str | None = None,
    stall_after: Duration | None = None,
    credentials: Callable[[], tuple[str, str]] | CredentialProvider | None = None,
) -> None:
    """Set the default connection. A setting that is left out keeps its value."""
    global _credentials
    _credentials = check_credentials(credentials) or _credentials
    _update(
        _configured,
        url=url,
        namespace=namespace,
        app=app,
        max_payload=max_payload,
        encryption_keys=encryption_keys,
        history=history,
        history_size=history_size,
        stall_after=stall_after,
    )


def configure_defaults(source: Callable[[], Mapping[str, object]]) -> None:
    """For a library: `source` gives settings by name, which apply where the user has set none.

    It is called when the settings are next needed.
    """
    global _current, _defaults
    with _lock:
        _current, _defaults = None, source


def override(app: str | Sequence[str] | None = None, **flags: object) -> None:
    """Apply command-line flags, which beat `configure()`, or another process's `given()`.

    None or an empty list means no flag.
    """
    _update(_flags, app=app or None, **flags)


def reset() -> None:
    """Forget `configure` and `override`, and read the environment and pyproject.toml anew."""
    global _current, _credentials, _defaults
    with _lock:
        _defaults = dict
        _flags.clear()
        _configured.clear()
        _current = _credentials = None


def check_namespace(text: object, what: str = "namespace") -> str:
    """Return the trimmed namespace. It goes into a hash tag, so its alphabet is narrow."""
    if isinstance(text, str) and re.fullmatch(r"[A-Za-z0-9_.:-]{1,64}", text.strip()):
        return text.strip()
    raise ConfigError(
        f"{what} is {text!r:.80}. "
        'Use 1 to 64 letters, digits and the signs _ . : - as in "shop-staging".'
    )


def check_credentials(given: object) -> Callable[[], tuple[str, str]] | None:
    function: Any = getattr(given, "get_credentials", given)
    if function is None or (callable(function) and not inspect.iscoroutinefunction(function)):
        return cast("Callable[[], tuple[str, str]] | None", function)
    raise ConfigError(
        "credentials must be a plain function that returns a user name and a password, "
        'as in lambda: ("app", fetch_token()), or a CredentialProvider of redis-py. '
        "A fixed password goes in the URL."
    )


def _check_url(value: object, what: str) -> str:
    if isinstance(value, str) and value.strip():
        return value.strip()
    raise ConfigError(f'{what} is {mask_urls(repr(value))}. Use text such as "{Settings.url}".')


def _check_app(value: object, what: str) -> tuple[str, ...]:
    names = value.replace(",", " ").split() if isinstance(value, str) else value
    if isinstance(names, Sequence) and all(isinstance(n, str) and n.strip() for n in names):
        return tuple(dict.fromkeys(name.strip() for name in names))
    raise ConfigError(f'{what} is {value!r:.80}. Use module names, such as "shop.jobs, mail".')


def to_bytes(value: object, what: str) -> int:
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?)\s*([a-z]*)", str(value).strip().lower())
    if found and (size := int(float(found[1]) * _BYTES_PER_UNIT.get(found[2], 0))):
        return size
    raise ConfigError(f'{what} is {value!r:.80}. Use a size above zero, such as "8MiB".')


def _check_size(value: object, what: str) -> int:
    if (size := to_bytes(value, what)) > _LARGEST_REDIS_STRING:
        raise ConfigError(f"{what} is {value!r:.80}. Redis stores at most 512MiB; use less.")
    return size


def _check_history(value: Any, what: str) -> float:
    word = str(value).strip().lower()
    if word in ("true", "on", "yes"):
        return Settings.history
    return 0 if word in ("false", "off", "no", "none") else to_seconds(value, what)


def _check_history_size(value: object, what: str) -> int:
    if (size := to_bytes(value, what)) < _SMALLEST_HISTORY:
        raise ConfigError(f"{what} is {value!r:.80}. Use 64KiB or more, or set history to off.")
    return size


_CHECKS: dict[str, Callable[[object, str], object]] = {
    "url": _check_url,
    "namespace": check_namespace,
    "app": _check_app,
    "max_payload": _check_size,
    "encryption_keys": check_keys,
    "history": _check_history,
    "history_size": _check_history_size,
    "stall_after": to_positive_seconds,
}
# Where two variables give one setting, the later one wins.
_VARIABLES = {"REDIS_URL": "url"} | {f"JOBQUEUE_{name.upper()}": name for name in _CHECKS}


def _checked(values: Mapping[str, object]) -> dict[str, Any]:
    return {name: _CHECKS[name](value, name) for name, value in values.items() if value is not None}


def _update(layer: dict[str, Any], **values: object) -> None:
    global _current
    checked = _checked(values)
    with _lock:
        layer.update(checked)
        _current = None


def _from_environment(skips_redis_url: bool) -> dict[str, Any]:
    return {
        name: _CHECKS[name](value, variable)
        for variable, name in _VARIABLES.items()
        if (value := _unquoted(os.environ.get(variable, "")))
        and not (skips_redis_url and variable == "REDIS_URL")
    }


def _unquoted(text: str) -> str:
    """An env file that a shell would read keeps its quotes under `docker run --env-file`."""
    return re.sub(r"""^(["'])(.*)\1$""", r"\2", text.strip()).strip()


def _from_pyproject() -> dict[str, Any]:
    folder = Path.cwd()
    candidates = (parent / "pyproject.toml" for parent in (folder, *folder.parents))
    path = next(filter(os.path.isfile, candidates), None)
    if path is None:
        return {}
    table = _read_table(path)
    for key in table:
        if key not in _CHECKS:
            remedy = did_you_mean(key.lower(), _CHECKS) or f"Use {', '.join(_CHECKS)}."
            raise ConfigError(f"[tool.jobqueue] in {path} has no setting {key!r}. {remedy}")
    return {key: _CHECKS[key](value, f"{key} in {path}") for key, value in table.items()}


def _read_table(path: Path) -> Mapping[str, object]:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise ConfigError(f"Cannot read settings from {path}: {error}. Fix that file.") from None
    # A table under a mistyped heading would be ignored, and jobs would go to another Redis.
    for heading in _headings(document):
        if heading != "tool.jobqueue" and _LIKE_OUR_HEADING.fullmatch(heading):
            raise ConfigError(f"{path} has a table [{heading}]. Head it with [tool.jobqueue].")
    tools = document.get("tool", {})
    table = tools.get("jobqueue", {}) if isinstance(tools, dict) else None
    if not isinstance(table, dict):
        raise ConfigError(f"tool.jobqueue in {path} is no table. Head it with [tool.jobqueue].")
    return table


def _headings(document: Mapping[str, object]) -> Iterator[str]:
    for name, table in document.items():
        if isinstance(table, dict):
            yield name
            yield from (f"{name}.{inner}" for inner in table)
