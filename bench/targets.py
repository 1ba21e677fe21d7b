"""What jobqueue is held to, and whether the figures of one run meet it."""

import operator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bench.measures import METRICS, Figures
from bench.queues import QUEUES

BEST_PEER = "best peer"
RULES = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}


class Verdict(NamedTuple):
    ours: float
    reference: tuple[str, float] | None
    compared: float
    met: bool | None


@dataclass(frozen=True)
class Target:
    """A bound on one of our figures or, given `against`, on its ratio to another entrant's."""

    metric: str
    rule: Literal["at least", "at most", "under"] | None = None
    bound: float = 0
    against: str | None = None
    entrant: str = "jobqueue"

    def judge(self, figures: dict[str, Figures]) -> Verdict | None:
        """None when a figure that it needs was not measured."""
        values = {name: found[self.metric] for name, found in figures.items()}
        other = next(iter(self.opponents(figures)), None)
        if self.entrant not in values or (self.against and other not in values):
            return None
        ours = values[self.entrant]
        compared = ours / values[other] if other else ours
        met = RULES[self.rule](compared, self.bound) if self.rule else None
        return Verdict(ours, (other, values[other]) if other else None, compared, met)

    def opponents(self, figures: dict[str, Figures]) -> list[str]:
        """The entrants that ours may be compared with, the best first."""
        if self.against == BEST_PEER:
            names = [name for name, queue in QUEUES.items() if queue.rival]
        else:
            names = [self.against] if self.against else []
        return sorted(
            (name for name in names if name in figures),
            key=lambda name: figures[name][self.metric],
            reverse=METRICS[self.metric].higher_is_better,
        )
