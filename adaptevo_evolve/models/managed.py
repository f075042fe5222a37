"""A `dspy.LM` whose every call is journalled, budgeted, throttled and retried."""

import random
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self

import dspy
import tenacity
from dspy import lm15
from dspy._vendor.lm15 import serde
from dspy.clients.requests import build_request
from dspy.utils.exceptions import LMError

from ..core.errors import AdaptEvoError, Stopped
from ..core.text import digest
from .faults import NoAnswer, Passing, Throttle, classify
from .journal import Record
from .keys import request_key
from .ledger import Ledger
from .prices import MOST_IMAGE_TOKENS, Price
from .profile import Profile

MAX_RETRY_SECONDS = 120
_draw: ContextVar[object] = ContextVar("draw", default=None)


@contextmanager
def draw(*name: object) -> Iterator[None]:
    """Name the sample that calls in this block belong to. Equal requests in different draws are independent."""
    token = _draw.set(name)
    try:
        yield
    finally:
        _draw.reset(token)


@dataclass(frozen=True)
class Role:
    """What AdaptEvo adds to a model for one of its three jobs."""

    name: str
    ledger: Ledger
    throttle: Throttle
    price: Price | None
    identity: str
    """For a local folder, a hash of its weights: one checkpoint's replies are never served for another."""
    profile: Profile
    seed: int
    retries: int
    retry_wait: float

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def is_local(lm: Any) -> bool:
    return str(lm.model).startswith("local/")


class ManagedLM(dspy.LM):
    """Takes over from DSPy's cache and retries, which merge rollouts, keep bad replies and ignore the budget."""

    role: Role

    @classmethod
    def wrap(cls, lm: dspy.BaseLM, role: Role) -> "ManagedLM":
        engine, developer = lm.engine, getattr(lm, "use_developer_role", False)
        managed = cls(lm.model, lm.model_type, cache=False, num_retries=0, engine=engine, use_developer_role=developer)
        managed.kwargs = dict(lm.kwargs)
        managed.role = role
        return managed

    @property
    def samples(self) -> bool:
        """Whether asking again can give another answer."""
        return bool(self.kwargs.get("temperature") != 0)

    def __call__(self, prompt: Any = None, *, cache: Any = None, rollout_id: Any = None, **options: Any) -> Any:
        if isinstance(prompt, str):
            return [self(build_request(self, prompt, options), rollout_id=rollout_id).text or ""]
        sample = _draw.get() or uuid.uuid4().hex
        key = request_key(prompt, self.role.identity or self.model, sample, rollout_id)
        if is_local(self):
            seed = int(digest(key, self.role.seed)[:12], 16)
            prompt = replace(prompt, config=replace(prompt.config, seed=seed))
        record = self.role.ledger.journal.get(key) or self._fetch(key, prompt, options)
        if "response" not in record:
            raise NoAnswer(record["status"])
        return serde.response_from_dict(record["response"])

    def _fetch(self, key: str, request: lm15.Request, options: dict[str, Any]) -> Record:
        ledger = self.role.ledger
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Passing),
            stop=self._give_up,
            wait=self._pause,
            sleep=ledger.pause,
            reraise=True,
        )
        try:
            return retrying(self._attempt, key, request, options)
        except Passing as fault:
            outage = Stopped(f"{self.model} is not answering, even after retries: {fault}")
            ledger.halt(outage)
            raise outage from None

    def _give_up(self, state: tenacity.RetryCallState) -> bool:
        fault: Any = state.outcome and state.outcome.exception()
        return state.attempt_number > self.role.retries * (3 if fault.rate_limit else 1)

    def _pause(self, state: tenacity.RetryCallState) -> float:
        fault: Any = state.outcome and state.outcome.exception()
        backoff = self.role.retry_wait * 2 ** min(state.attempt_number - 1, 6)
        return min(fault.retry_after or 0, MAX_RETRY_SECONDS) + random.uniform(0, backoff)

    def _attempt(self, key: str, request: lm15.Request, options: dict[str, Any]) -> Record:
        ledger, worst = self.role.ledger, self._worst_cost(request)
        base = {"role": self.role.name, "model": self.model}
        with self.role.throttle.slot(), ledger.in_flight(worst):
            try:
                with dspy.context(disable_history=True):
                    response = super().__call__(request, **options)
            except LMError as error:
                fault = classify(error, self.model)
                if isinstance(fault, NoAnswer):
                    return ledger.record(key, {**base, "status": fault.cause, "cost": 0.0})
                if isinstance(fault, Passing) and is_local(self):
                    fault = Stopped(f"{self.model} failed: {fault}")
                if isinstance(fault, AdaptEvoError):
                    ledger.halt(fault)
                elif isinstance(fault, Passing) and fault.timed_out and ledger.max_cost is not None:
                    # The provider may bill a reply that never arrived.
                    ledger.record(uuid.uuid4().hex, {**base, "status": "lost", "cost": worst})
                raise fault from None
            if response.finish_reason == "error":
                raise Passing("the reply ended in an error", None, rate_limit=False, timed_out=False)
            return ledger.record(key, {**base, **self._billed(response, worst)})

    def _billed(self, response: lm15.Response, worst: float) -> Record:
        usage, price = response.usage, self.role.price
        tokens = usage.input_tokens or 0, usage.output_tokens or 0, usage.cache_read_tokens or 0
        cost = price.of(*tokens, usage.cache_write_tokens or 0) if price else None
        return {
            "status": response.finish_reason,
            **dict(zip(("input_tokens", "output_tokens", "cached_tokens"), tokens, strict=True)),
            "cost": worst if price and not usage.input_tokens else cost,
            "response": serde.response_to_dict(response),
        }

    def _worst_cost(self, request: lm15.Request) -> float:
        """No tokenizer makes more tokens than there are bytes."""
        if not self.role.price:
            return 0.0
        parts = [part for message in request.messages for part in message.parts]
        texts = [
            str(request.system),
            str(request.tools),
            *(getattr(part, "text", None) or repr(part) for part in parts),
        ]
        tokens = sum(len(text.encode()) + 16 for text in texts)
        tokens += MOST_IMAGE_TOKENS * sum(part.type == "image" for part in parts)
        return self.role.price.at_most(tokens, request.config.max_tokens or 32_000)
