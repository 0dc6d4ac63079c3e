"""The check that keeps a collapsed network from being published."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from onlearn.trainer.scores import Results

# Wide, because probes share the teaching scene: the more invariant network can score a little lower.
MARGIN = 0.2
LEAST_PROBES_LOST = 3


def objection(candidate: Results, rivals: Mapping[str, Results]) -> str | None:
    """Why the candidate must not be published, if it is far below any of the named rivals."""
    for name, rival in rivals.items():
        lost = sum(rival.values()) - sum(candidate.values())
        if lost >= LEAST_PROBES_LOST and _balanced(candidate) < _balanced(rival) - MARGIN:
            return f"it scores {_balanced(candidate):.0%} on the probes, and {name} {_balanced(rival):.0%}"
    return None


def _balanced(results: Results) -> float:
    by_class = defaultdict(list)
    for probe, is_right in results.items():
        by_class[probe.class_id].append(is_right)
    return float(np.mean([np.mean(rights) for rights in by_class.values()]))
