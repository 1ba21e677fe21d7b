"""Ids and queue names: how they are made, and how they are read when a person types them."""

import re
import unicodedata

from jobqueue.model import clock
from jobqueue.model.errors import ConfigError, NotFound
from jobqueue.model.on_demand import stringprep

ID_LENGTH = 14
ADDRESS_LETTER = "u"
"""It is not among the random characters, so where it stands can say which store has the job."""

# Crockford's base 32, which has no letters that look like digits. An id holds 70 random bits.
_ALPHABET = b"0123456789abcdefghjkmnpqrstvwxyz"
_BYTE_TO_DIGIT = _ALPHABET * 8
_LOOKALIKES = str.maketrans("oil", "011")
_ID = re.compile(f"[{_ALPHABET.decode()}{ADDRESS_LETTER}]{{{ID_LENGTH}}}")
_WEIGHT = re.compile(r"0*[1-9][0-9]{0,3}")
_LONGEST_QUEUE = 64
_ASCII_QUEUE = re.compile(rf"[a-z0-9_.:/-]{{1,{_LONGEST_QUEUE}}}")


def new_id() -> str:
    return clock.random_bytes(ID_LENGTH).translate(_BYTE_TO_DIGIT).decode()


def id_from(digest: bytes) -> str:
    return digest[:ID_LENGTH].translate(_BYTE_TO_DIGIT).decode()


def to_id(text: str) -> str:
    id = str(text).strip(" \t\r\n,'\"").lower().translate(_LOOKALIKES)
    if not _ID.fullmatch(id):
        raise NotFound(
            f"{str(text)[:60]!r} is not a job id: an id is {ID_LENGTH} letters and digits. "
            "Copy it whole from `jobqueue failed` or from the log."
        )
    return id


def to_queue(text: str) -> str:
    """Names that read the same are one queue, however they were typed."""
    name = text.strip().lower() if isinstance(text, str) else ""
    if _ASCII_QUEUE.fullmatch(name):
        return name
    # Table B.1 holds the invisible characters, such as the joiners of Persian and Hindi.
    visible = "".join(c for c in name if not stringprep.in_table_b1(c))
    # Twice, as a styled capital has no lower case until it is plain.
    name = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", visible).lower())
    if not (0 < len(name) <= _LONGEST_QUEUE and all(map(_suits_a_queue, name))):
        raise ConfigError(
            f"{text!r} is not a queue name. Use 1 to {_LONGEST_QUEUE} letters of any script, "
            "digits and _.:/- as in 'mail'."
        )
    return name


def to_queues(text: str) -> dict[str, int | None]:
    """Names separated by commas or spaces, each with its weight if it has one, as in "high=3"."""
    queues: dict[str, int | None] = {}
    for item in re.sub(r"\s*=\s*", "=", text).replace(",", " ").split() or [text]:
        name, has_weight, weight = item.partition("=")
        if has_weight and not _WEIGHT.fullmatch(weight):
            raise ConfigError(
                f"{item!r} has no valid weight. Use a whole number from 1 to 9999, as in high=3."
            )
        queues[to_queue(name)] = int(weight) if has_weight else None
    return queues


def _suits_a_queue(character: str) -> bool:
    # Marks are the vowels and tones of Hindi, Thai and many other scripts.
    is_mark = unicodedata.category(character) in ("Mn", "Mc")
    return character.isalnum() or is_mark or character in "_.:/-"
