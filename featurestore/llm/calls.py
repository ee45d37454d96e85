"""Concurrent calls: paced, retried, capped, and saved one by one."""

import threading
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime

import openai

from featurestore.llm.budget import Meter, Price, most_cost
from featurestore.llm.cache import ReplyCache
from featurestore.llm.model import Model
from featurestore.progress import Advance

OUT_OF_CREDIT = (
    "insufficient_quota",
    "credit_balance_exhausted",
    "billing_not_active",
    "usage_limit_exceeded",
    "spend_limit_exceeded",
)
ATTEMPTS = 3
BACKOFF_SECONDS = 0.5
PATIENCE_SECONDS = 900
FAULTS_IN_A_ROW = 10


@dataclass(frozen=True)
class Limits:
    concurrency: int = 8
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None


@dataclass
class Caller:
    """One run. `stopped` says why it ended early, and `faults` counts the prompts that got no answer."""

    api: openai.OpenAI
    model: Model
    price: Price | None
    cache: ReplyCache
    meter: Meter
    limits: Limits
    stopped: str | None = None
    faults: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self._lock, self._halt = threading.Lock(), threading.Event()
        self._next_slot = self._paused_until = 0.0
        self._streak = 0

    def run(self, prompts: Sequence[str], advance: Advance) -> None:
        queue = list(reversed(prompts))

        def work() -> None:
            while not self._halt.is_set():
                try:
                    prompt = queue.pop()
                except IndexError:
                    return
                self._note(self._ask(prompt))
                advance(1)

        with ThreadPoolExecutor(self.limits.concurrency) as pool:
            try:
                for future in as_completed([pool.submit(work) for _ in prompts[: self.limits.concurrency]]):
                    future.result()
            finally:  # After Ctrl-C, the calls in flight are still waited for and saved.
                self._halt.set()

    def _ask(self, prompt: str) -> str | None:
        """Get and save one reply. Returns its fault, if it has one."""
        tokens = self.model.most_input_tokens(prompt)
        most = most_cost(self.price, tokens, self.model.max_tokens)
        failures, throttles, started = 0, 0, time.monotonic()
        while self._take_turn(tokens / 4 + self.model.max_tokens):
            if cap := self.meter.reserve(most):
                return self._stop(cap)
            billed: float | None = most  # A request that fails midway may have been billed in full.
            try:
                raw = self.api.post("/chat/completions", cast_to=str, body=self.model.body(prompt))
                reply = self.model.read(raw)
                self.cache.save([(self.model, prompt, reply)])
                billed = most_cost(
                    self.price, reply.input_tokens or tokens, reply.output_tokens or self.model.max_tokens
                )
                return reply.fault
            except openai.APIError as error:
                status = getattr(error, "status_code", 500)
                billed = most if status >= 500 or status == 408 else None
                if any(code in f"{error.code} {error.type}" for code in OUT_OF_CREDIT):
                    return self._stop("the account is out of credit")
                if status == 429:
                    wait, throttles = _retry_after(error) or min(BACKOFF_SECONDS * 2**throttles, 60), throttles + 1
                    if time.monotonic() + wait - started > PATIENCE_SECONDS:
                        return self._stop(f"the server throttles for over {PATIENCE_SECONDS // 60} minutes")
                    self._paused_until = max(self._paused_until, time.monotonic() + wait)
                    continue
                if status in (401, 403, 404):
                    return self._stop(explain(error, self.api))
                if (failures := failures + 1) == ATTEMPTS or billed is None:
                    return f"failed, as {explain(error, self.api)}"
                wait = min(_retry_after(error) or BACKOFF_SECONDS * 2**failures, 60)
            finally:
                self.meter.settle(most, billed)
            self._halt.wait(wait)
        return None

    def _take_turn(self, tokens: float) -> bool:
        """Wait out the rate limits and any pause that the server asked for. False if the run has stopped."""
        limits = self.limits
        gap = max(
            60 / (limits.requests_per_minute or float("inf")), 60 * tokens / (limits.tokens_per_minute or float("inf"))
        )
        while True:
            with self._lock:
                slot = max(self._next_slot, self._paused_until, time.monotonic())
                self._next_slot = slot + gap
            if self._halt.wait(max(0.0, slot - time.monotonic())):
                return False
            if self._paused_until <= time.monotonic():
                return True

    def _note(self, fault: str | None) -> None:
        with self._lock:
            self._streak = self._streak + 1 if fault else 0
            if fault:
                self.faults[fault] += 1
            if self._streak >= FAULTS_IN_A_ROW:
                self._stop(f"{FAULTS_IN_A_ROW} calls in a row gave no answer")

    def _stop(self, reason: str) -> str | None:
        self.stopped = self.stopped or reason
        self._halt.set()
        return None


def explain(error: openai.APIError, api: openai.OpenAI) -> str:
    """A server's error in a few words, with no trace of the key, which some servers quote."""
    if not isinstance(error, openai.APIStatusError):
        return f"{api.base_url} cannot be reached"
    if error.status_code == 401:
        return "the server refuses the key"
    message = error.body.get("message") if isinstance(error.body, dict) else None
    words = " ".join(str(message or error).replace(api.api_key, "***").split())
    return f"the server answers {error.status_code}: {words[:150]}"


def _retry_after(error: openai.APIError) -> float | None:
    headers = error.response.headers if isinstance(error, openai.APIStatusError) else {}
    try:
        if "retry-after-ms" in headers:
            return float(headers["retry-after-ms"]) / 1000
        value = headers.get("retry-after", "")
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time() if ":" in value else float(value))
    except ValueError:
        return None
