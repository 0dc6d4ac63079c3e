"""Sharing out the learner's time and the flash's life."""

import time
from collections.abc import Callable, Mapping, Sequence

OWED_SECONDS_BEFORE_A_TURN = 0.5


class StageScheduler:
    """The earliest stage that has work goes first, but a later one is owed its share of the time it waits."""

    def __init__(self, shares: Mapping[str, float]) -> None:
        self._shares = shares
        self._owed = dict.fromkeys(shares, 0.0)

    def choose(self, ready: Sequence[str]) -> str:
        """`ready` is in order of precedence."""
        most_owed = max(ready, key=self._owed.__getitem__)
        return most_owed if self._owed[most_owed] >= OWED_SECONDS_BEFORE_A_TURN else ready[0]

    def charge(self, stage: str, seconds: float, ready: Sequence[str]) -> None:
        for name, share in self._shares.items():
            owed = self._owed[name] + (share - (name == stage)) * seconds
            self._owed[name] = max(owed, -OWED_SECONDS_BEFORE_A_TURN) if name in ready else 0.0


class Budget:
    """A token bucket. A cost is known only afterwards, so it may go into debt."""

    def __init__(self, per_second: float, burst: float, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_second, self._burst, self._clock = per_second, burst, clock
        self._level, self._as_of = burst, clock()

    @property
    def is_open(self) -> bool:
        return self.level > 0

    @property
    def owed(self) -> float:
        """How far it is from full."""
        return self._burst - self.level

    def spend(self, amount: float) -> None:
        self._level, self._as_of = self.level - amount, self._clock()

    @property
    def level(self) -> float:
        return min(self._level + (self._clock() - self._as_of) * self._per_second, self._burst)
