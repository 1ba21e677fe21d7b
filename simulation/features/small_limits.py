"""Tiny pages, chunks and budgets, so that a few jobs reach the edges that thousands would."""

import sys

from simulation.feature import Feature

_PAGE_SIZES = ("BATCH", "BATCH_ROWS", "CHUNK_JOBS", "MOST_PER_CALL", "_MOST_DECISIONS", "_PAGE")


class SmallLimits(Feature):
    traits = ("small budget", "small pages")
    popularity = {"small budget": 1.5, "small pages": 1.5}

    def draw_setup(self, author, setup):
        if author.has("small budget"):
            setup["budget"] = author.choice((1, 2, 3))
        if author.has("small pages"):
            setup["page"] = author.choice((2, 3))

    def prepare(self):
        if size := self.world.setup.get("page"):
            for name, module in list(sys.modules.items()):
                if name.startswith("jobqueue."):
                    vars(module).update({key: size for key in _PAGE_SIZES if key in vars(module)})
