"""Sort a provider's errors by what to do about them, and adapt concurrency to its rate limit."""

import re
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

from dspy.utils import exceptions as dspy_errors

from ..core.errors import AdaptEvoError, InputError, Stopped
from ..data.secrets import scrub

Cause = Literal["refused", "filtered", "overflow", "cut_off", "invalid"]
_OVERFLOW = re.compile(
    r"context.{0,12}(length|window|size)|maximum model length|too (long|large)|too many tokens", re.I
)
_FILTERED = re.compile(r"content.?(filter|policy|management)|safety|flagged|inspection|usage polic|prohibited", re.I)
_BILLING = re.compile(r"insufficient.(quota|balance|credit|funds)|credit balance|billing.(hard|error|not)", re.I)


class NoAnswer(Exception):
    """The model was reached, but gave nothing usable for this one request. That is a result, not an outage."""

    def __init__(self, cause: Cause, reply: str = "") -> None:
        super().__init__(cause)
        self.cause, self.reply = cause, reply


class Passing(Exception):
    """A fault that another try may get past."""

    def __init__(self, message: str, retry_after: float | None, rate_limit: bool, timed_out: bool) -> None:
        super().__init__(message)
        self.retry_after, self.rate_limit, self.timed_out = retry_after, rate_limit, timed_out


def classify(error: dspy_errors.LMError, model: str) -> Exception:
    if isinstance(error.__cause__, AdaptEvoError):
        return error.__cause__
    detail = " ".join(scrub(error.message or str(error)).strip().split("\n")[0].split())[:300]
    text = f"{error.provider_code} {error.message}"
    rate_limit = isinstance(error, dspy_errors.LMRateLimitError) or error.status == 429
    if isinstance(error, dspy_errors.LMBillingError) or error.status == 402 or _BILLING.search(text):
        return Stopped(f"{model}: the account's balance or quota is used up ({detail})")
    if not rate_limit and (error.status or 400) < 500 and not isinstance(error, dspy_errors.LMTransportError):
        if isinstance(error, dspy_errors.ContextWindowExceededError) or error.status == 413 or _OVERFLOW.search(text):
            return NoAnswer("overflow")
        if _FILTERED.search(text):
            return NoAnswer("filtered")
    if isinstance(error, dspy_errors.LMAuthError) or error.status in (401, 403):
        return Stopped(f"{model}: the provider rejected the API key ({detail})")
    if isinstance(
        error,
        dspy_errors.LMInvalidRequestError | dspy_errors.LMConfigurationError | dspy_errors.LMUnsupportedFeatureError,
    ):
        return InputError(f"{model}: {detail}")
    timed_out = isinstance(error, dspy_errors.LMTimeoutError) or bool(re.search(r"timed? ?out", text, re.I))
    return Passing(detail, error.retry_after, rate_limit, timed_out)


class Throttle:
    """Cuts the number of calls in flight when the provider pushes back, and raises it again while calls succeed."""

    def __init__(self, most: int) -> None:
        self.most = most
        self.limit = float(most)
        self._active = 0
        self._last_cut = 0.0
        self._changed = threading.Condition()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @contextmanager
    def slot(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: self._active < int(self.limit))
            self._active += 1
        started = time.monotonic()
        try:
            yield
            self.limit = min(self.most, self.limit + 1 / self.limit**0.5)
        except Passing as fault:
            # Calls that began before the last cut say nothing about the new limit.
            if (fault.rate_limit or fault.timed_out) and started > self._last_cut:
                self.limit, self._last_cut = max(1.0, self.limit / 2), time.monotonic()
            raise
        finally:
            with self._changed:
                self._active -= 1
                self._changed.notify(2)
