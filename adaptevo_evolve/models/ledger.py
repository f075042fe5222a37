"""Counts what every role spends, and keeps the total under the caps."""

import math
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

from ..core.errors import BudgetSpent, Stopped
from .journal import Journal, Record


@dataclass
class Usage:
    calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    """None once any call had an unknown price."""

    def add(self, record: Record) -> None:
        self.calls += record["status"] != "lost"
        self.input_tokens += record.get("input_tokens", 0)
        self.cached_tokens += record.get("cached_tokens", 0)
        self.output_tokens += record.get("output_tokens", 0)
        self.cost = None if self.cost is None or record["cost"] is None else self.cost + record["cost"]


class Ledger:
    """Keeps two totals.

    `paid` is everything in the journal, and is what the caps limit. `used` is what this process has asked for
    so far, replayed or not. Planning looks only at `used`, so a resumed run takes the same turns as an unbroken one.
    """

    def __init__(
        self,
        journal: Journal | None = None,
        max_calls: int | None = None,
        max_cost: float | None = None,
        lasting: bool = False,
    ):
        """A `lasting` ledger serves an application, where one outage must not end every later call."""
        self._lasting = lasting
        self.journal = journal or Journal()
        self.max_calls, self.max_cost = max_calls, max_cost
        self.paid, self.used = Usage(), Usage()
        self.roles: dict[str, Usage] = defaultdict(Usage)
        self.used_by: dict[str, Usage] = defaultdict(Usage)
        self.sunk = Usage()
        """Paid for under a lower cap, and off this run's path. Planning leaves room for it."""
        self._used_when_refused: Usage | None = None
        self.halted = threading.Event()
        self._reason: BaseException = Stopped("interrupted")
        self._used_keys: set[str] = set()
        self._changed = threading.Condition()
        self._in_flight: list[float] = []
        self._held_calls, self._held_cost, self._saved_calls = 0, 0.0, 0
        for record in self.journal:
            if "role" in record:
                self._pay(record)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def hold_back(self, calls: int, cost: float) -> None:
        """Keep this much of the caps for the final evaluation."""
        self._held_calls, self._held_cost = calls + self.sunk.calls, cost + (self.sunk.cost or 0)

    def release(self) -> None:
        """Keep nothing back any more."""
        self._held_calls, self._held_cost = 0, 0.0

    @contextmanager
    def saving(self, rollout_calls: int) -> Iterator[None]:
        """Within the block, also keep back this many of the agent's calls, or 40% of the search's budget if less."""
        self._saved_calls = rollout_calls
        try:
            yield
        finally:
            self._saved_calls = 0

    def require(self, role: str, calls: int) -> None:
        """Refuse a batch that would probably eat into what is kept back."""
        saved_calls = min(self._saved_calls, 0.4 * ((self.max_calls or 0) - self._held_calls))
        saved_cost = min(self._usual_cost("agent", self._saved_calls), 0.4 * ((self.max_cost or 0) - self._held_cost))
        cost = (self.used.cost or 0) + self._held_cost + saved_cost + self._usual_cost(role, calls)
        try:
            self._check(self.used.calls + self._held_calls + round(saved_calls) + calls, cost)
        except BudgetSpent:
            self._used_when_refused = self._used_when_refused or replace(self.used)
            raise

    def detour(self) -> Usage:
        """At most this much of what was paid is of no use under a higher cap: all that followed the first refusal."""
        if not (kept := self._used_when_refused):
            return self.sunk
        return Usage(self.paid.calls - kept.calls, cost=(self.paid.cost or 0) - (kept.cost or 0))

    def room(self, role: str) -> float:
        """About how many more of this role's calls the search may make."""
        calls = math.inf if self.max_calls is None else self.max_calls - self._held_calls - self.used.calls
        if self.max_cost is None or not (each := self._usual_cost(role, 1)):
            return calls
        return min(calls, (self.max_cost - self._held_cost - (self.used.cost or 0)) / each)

    def _usual_cost(self, role: str, calls: int) -> float:
        return calls * (self.used_by[role].cost or 0) / max(self.used_by[role].calls, 1)

    def _check(self, calls: int, cost: float) -> None:
        if self.max_calls is not None and calls > self.max_calls:
            raise BudgetSpent(f"the budget of {self.max_calls:,} calls is spent")
        if self.max_cost is not None and cost > self.max_cost:
            raise BudgetSpent(f"the budget of ${self.max_cost:g} is spent")

    @contextmanager
    def in_flight(self, worst_cost: float) -> Iterator[None]:
        """Admit a call only if the caps hold when it, and every call in flight, costs the most that it can."""
        with self._changed:
            while True:
                self.raise_if_halted()
                try:
                    cost = (self.paid.cost or 0) + sum(self._in_flight) + worst_cost
                    self._check(self.paid.calls + len(self._in_flight) + 1, cost)
                    break
                except BudgetSpent:
                    if not self._in_flight:
                        raise
                    self._changed.wait()
            self._in_flight.append(worst_cost)
        try:
            yield
        finally:
            with self._changed:
                self._in_flight.remove(worst_cost)
                self._changed.notify_all()

    def record(self, key: str, record: Record) -> Record:
        with self._changed:
            self._pay(record)
        return self.journal.put(key, record)

    def use(self, record: Record) -> None:
        with self._changed:
            if record["key"] not in self._used_keys:
                if self.journal.keeps:
                    self._used_keys.add(record["key"])
                self.used.add(record)
                self.used_by[record["role"]].add(record)

    def _pay(self, record: Record) -> None:
        self.paid.add(record)
        self.roles[record["role"]].add(record)

    def halt(self, reason: BaseException | None = None) -> None:
        """Start no more calls. Those in flight finish and are journalled."""
        if not self.halted.is_set() and not (self._lasting and reason):
            self._reason = reason or self._reason
            self.halted.set()

    def pause(self, seconds: float) -> None:
        """Sleep, but no longer than until a halt."""
        self.halted.wait(seconds)

    def raise_if_halted(self) -> None:
        if self.halted.is_set():
            raise self._reason
