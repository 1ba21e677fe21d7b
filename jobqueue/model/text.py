"""Make other people's text safe to show."""

import re

# Controls (which start every terminal escape), line separators, bidi controls and surrogates.
# Joiners stay, because emoji and several scripts need them.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)

_AFTER_SCHEME = re.compile(r'(?<=://)(?:(?!://)[^\s"])+')
_PASSWORD_OPTION = re.compile(r"([?&;]\w*password=)[^&]+", re.IGNORECASE)
# People leave "@" and "/" unescaped in passwords, so the password runs to the last "@".
_USERINFO = re.compile(r"([^:/?#\[]*:).+@")
_HOST_AND_PORT = re.compile(r"[^:]+:\d+[/?#]")


def printable(text: str, *, multiline: bool = False) -> str:
    """Turn whatever could steer a terminal or forge a log line into a visible escape.

    With `multiline`, newlines and tabs stay as they are.
    """
    if text.isprintable():
        return text
    kept = "\n\t" if multiline else ""
    return _UNSAFE.sub(lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text)


def mask_urls(text: str) -> str:
    """Replace the password of every URL in `text` with ***, in linear time."""
    return _AFTER_SCHEME.sub(_mask, text) if "://" in text else text


def _mask(found: re.Match[str]) -> str:
    rest = _PASSWORD_OPTION.sub(r"\1***", found[0])
    # Web addresses often have an "@" in the path or query, where a port would look like a password.
    is_web = found.string.endswith(("http://", "https://"), 0, found.start())
    if is_web and _HOST_AND_PORT.match(rest):
        return rest
    userinfo = _USERINFO.match(rest)
    return f"{userinfo[1]}***@{rest[userinfo.end() :]}" if userinfo else rest
