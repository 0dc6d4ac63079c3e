"""Which samples are held out to measure forgetting."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from onlearn.trainer.samples import Sample

FIRST_TO_TRAINING = 5
TRAINED_PER_PROBE = 5
MOST_EXPLICIT_PER_CLASS = 1000


class Probes:
    def __init__(self, per_class: int, members: Iterable[Sample] = ()) -> None:
        self.per_class = per_class
        self.by_class: dict[int, list[Sample]] = {}
        for probe in members:
            self.by_class.setdefault(probe.class_id, []).append(probe)

    def __iter__(self) -> Iterator[Sample]:
        return (probe for probes in self.by_class.values() for probe in probes)

    def automatic(self, class_id: int) -> list[Sample]:
        return [probe for probe in self.by_class.get(class_id, []) if probe.role is None]

    def wants(self, sample: Sample, trained: Mapping[int, int]) -> bool:
        """`trained` counts, by domain, the samples of its class that went to training."""
        if sample.role or sample.keep:
            return sample.role == "probe"
        counts = Counter(probe.domain_id for probe in self.automatic(sample.class_id))
        own = counts[sample.domain_id]
        if sum(trained.values()) < FIRST_TO_TRAINING + counts.total() * TRAINED_PER_PROBE:
            return False
        if trained.get(sample.domain_id, 0) <= own * TRAINED_PER_PROBE:
            return False
        # A full set still takes a probe that evens out its domains.
        return counts.total() < self.per_class or own + 1 < max(counts.values(), default=0)

    def add(self, probe: Sample) -> list[Sample]:
        """Return the probes that make room for it."""
        members = self.by_class.setdefault(probe.class_id, [])
        members.append(probe)
        peers = [member for member in members if member.role == probe.role]
        if len(peers) <= (MOST_EXPLICIT_PER_CLASS if probe.role else self.per_class):
            return []
        [(crowded, _)] = Counter(peer.domain_id for peer in peers).most_common(1)
        oldest = next(peer for peer in peers if peer.domain_id == crowded)
        self.remove(oldest)
        return [oldest]

    def remove(self, probe: Sample) -> None:
        self.by_class[probe.class_id].remove(probe)
