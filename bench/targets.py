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
        other = self._best_peer(values) if self.against == BEST_PEER else self.against
        if self.entrant not in values or (self.against and other not in values):
            return None
        ours = values[self.entrant]
        compared = ours / values[other] if other else ours
        met = RULES[self.rule](compared, self.bound) if self.rule else None
        return Verdict(ours, (other, values[other]) if other else None, compared, met)

    def _best_peer(self, values: dict[str, float]) -> str | None:
        rivals = [name for name, queue in QUEUES.items() if queue.rival and name in values]
        best = max if METRICS[self.metric].higher_is_better else min
        return best(rivals, key=values.__getitem__, default=None)
