"""How an id names its partition: by the positions at which it has the letter `u`.

No random character is a `u`. One of them names the first 14 partitions and leaves 65 random bits,
where a prefix would leave 60. Two name the others.

An id without one was made by a process that knew of no partitions. It names the home.
"""

from collections.abc import Collection
from itertools import combinations

from jobqueue.model import clock
from jobqueue.model.names import ADDRESS_LETTER, ID_LENGTH, new_id

POSITIONS = [*combinations(range(ID_LENGTH), 1), *combinations(range(ID_LENGTH), 2)]
"""By partition number. It is part of the stored format."""
_NUMBERS = {positions: number for number, positions in enumerate(POSITIONS)}

_LONGEST_TURN = 500
_JOBS_PER_LENGTHENING = 12
"""A turn lasts one job more for each so many that the producer has dispatched."""


def new_id_in(number: int) -> str:
    return addressed(new_id(), number)


def addressed(id: str, number: int) -> str:
    for at in POSITIONS[number]:
        id = id[:at] + ADDRESS_LETTER + id[at + 1 :]
    return id


def address_of(id: str) -> int | None:
    first, last = id.find(ADDRESS_LETTER), id.rfind(ADDRESS_LETTER)
    return _NUMBERS.get((first,) if first == last else (first, last))


class Turns:
    """Which partition gets a producer's jobs that may go anywhere.

    A worker shares one call among the jobs that come to a partition close together. So turns get
    longer as a producer goes on, while its first jobs are spread one by one.
    """

    def __init__(self) -> None:
        self._turn: int | None = None
        self._in_turn = self._in_all = 0

    def next(self, count: int, avoided: Collection[int] = ()) -> int:
        if self._turn is None:
            self._turn = clock.random.randrange(_LONGEST_TURN)
        if self._in_turn >= _LONGEST_TURN:
            self.pass_on()
        for _ in range(count):
            if self._turn % count in avoided:
                self.pass_on()
        self._in_turn += 1
        return self._turn % count

    def note_call(self) -> None:
        """Short of its limit, a turn ends only here, so that jobs sent together stay together."""
        if self._in_turn > self._in_all // _JOBS_PER_LENGTHENING:
            self.pass_on()

    def pass_on(self) -> None:
        self._in_all += self._in_turn
        self._turn, self._in_turn = (self._turn or 0) + 1, 0
