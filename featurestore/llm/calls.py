"""Concurrent calls: paced, retried, capped, and saved one by one."""

import threading
import time
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime

import openai

from featurestore.llm.budget import Meter, Price, most_cost, most_output_tokens
from featurestore.llm.cache import Failure, ReplyCache
from featurestore.llm.dialects import Dialect, most_input_tokens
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
    """How fast calls may be made."""

    concurrency: int = 8
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None


@dataclass
class Caller:
    """One run of calls. `stopped` says why it ended early, and `faults` counts the prompts that got no answer."""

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
        self._faults_in_a_row = self._faults_at_far_end = 0
        self._dialect = Dialect.of(self.model)
        earlier = self.cache.recent_replies(self.model)
        self._output_tokens = most_output_tokens(self.model.max_tokens, earlier)
        self._billing_is_known = bool(earlier)

    def run(self, prompts: Sequence[str], failures: Mapping[str, Failure], advance: Advance) -> None:
        """Ask for each prompt. Those with earlier `failures` go last, so that they cannot hold up the others."""
        self._dialect = self._dialect.after_faults(self.model, [failure.fault for failure in failures.values()])
        for group in ([p for p in prompts if p not in failures], [p for p in prompts if p in failures]):
            self._run_queue(deque(group), failures, advance)

    def _run_queue(self, queue: deque[str], failures: Mapping[str, Failure], advance: Advance) -> None:
        def work(until_billing_is_known: bool = False) -> None:
            while not self._halt.is_set() and not (until_billing_is_known and self._billing_is_known):
                # Prompts that fail often stand together. The queue's other end tells them from a failing server.
                far_end = self._faults_in_a_row > 0
                try:
                    prompt = queue.pop() if far_end else queue.popleft()
                except IndexError:
                    return
                fault = self._ask(prompt)
                self._note(fault, far_end, expected=prompt in failures and failures[prompt].paid > 0)
                advance(1)

        with ThreadPoolExecutor(self.limits.concurrency) as pool:
            try:
                if self.meter.has_budget:  # Until one reply shows what the server bills, calls go one at a time.
                    pool.submit(work, until_billing_is_known=True).result()
                for future in as_completed(
                    [pool.submit(work) for _ in range(min(len(queue), self.limits.concurrency))]
                ):
                    future.result()
            except BaseException:  # After Ctrl-C, the calls in flight are still waited for and saved.
                self._halt.set()
                raise

    def _ask(self, prompt: str) -> str | None:
        """Get and save one reply, retrying where that can help. Returns its fault, if it has one."""
        failures, throttles, started = 0, 0, time.monotonic()
        while self._take_turn(most_input_tokens(self.model.body(prompt)) / 4 + self.model.max_tokens):
            dialect = self._dialect
            try:
                return self._call(prompt, dialect)
            except openai.APIError as error:
                status = getattr(error, "status_code", 500)
                if any(code in f"{error.code} {error.type}" for code in OUT_OF_CREDIT):
                    return self._stop("the account is out of credit")
                if status in (401, 403, 404):
                    return self._stop(explain(error, self.api))
                if status == 429:
                    wait, throttles = _retry_after(error) or min(BACKOFF_SECONDS * 2**throttles, 60), throttles + 1
                    if time.monotonic() + wait - started > PATIENCE_SECONDS:
                        return self._stop(f"the server throttles for over {PATIENCE_SECONDS // 60} minutes")
                    self._paused_until = max(self._paused_until, time.monotonic() + wait)
                elif status in (400, 422) and (wanted := dialect.after_refusal(self.model, str(error))) != dialect:
                    self._dialect = wanted
                elif (failures := failures + 1) == ATTEMPTS or not _may_be_billed(error):
                    fault = f"failed, as {explain(error, self.api)}"
                    self.cache.save_errors(self.model, {prompt: fault})
                    return fault
                else:
                    self._halt.wait(min(_retry_after(error) or BACKOFF_SECONDS * 2**failures, 60))
        return None

    def _call(self, prompt: str, dialect: Dialect) -> str | None:
        """Make one request within the caps, and save its reply. Returns the reply's fault, if it has one."""
        body = dialect.body(self.model, prompt)
        input_tokens = most_input_tokens(body)
        while True:
            output_tokens = self._output_tokens
            most = most_cost(self.price, input_tokens, output_tokens)
            if cap := self.meter.reserve(most):
                return self._stop(cap)
            if output_tokens == self._output_tokens:
                break
            self.meter.settle(most, None)  # A larger bill came in during the wait, so reserve again.
        billed: float | None = most  # A request that fails midway may have been billed in full.
        try:
            reply = self.model.read(redacted(self.api.post("/chat/completions", cast_to=str, body=body), self.api))
            self.cache.save([(self.model, prompt, reply)])
            billed = most_cost(self.price, reply.input_tokens or input_tokens, reply.output_tokens or output_tokens)
            with self._lock:
                self._output_tokens = max(self._output_tokens, most_output_tokens(self.model.max_tokens, [reply]))
                self._billing_is_known = True
                self._dialect = self._dialect.after_faults(self.model, [reply.fault])
            return reply.fault
        except openai.APIError as error:
            billed = most if _may_be_billed(error) else None
            raise
        finally:
            self.meter.settle(most, billed)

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

    def _note(self, fault: str | None, far_end: bool, expected: bool) -> None:
        """Count a call's outcome, and stop the run if prompts from both ends of the queue keep failing."""
        with self._lock:
            if fault is None:
                self._faults_in_a_row = self._faults_at_far_end = 0
                return
            self.faults[fault] += 1
            if not expected:
                self._faults_in_a_row += 1
                self._faults_at_far_end += far_end
            if self._faults_in_a_row >= FAULTS_IN_A_ROW and self._faults_at_far_end >= FAULTS_IN_A_ROW // 2:
                self._stop(f"{self._faults_in_a_row} calls in a row gave no answer")

    def _stop(self, reason: str) -> str | None:
        self.stopped = self.stopped or reason
        self._halt.set()
        return None


def redacted(text: str, api: openai.OpenAI) -> str:
    """Remove the key from a response body. A very short key is a placeholder, and may be a word of the reply."""
    return text.replace(api.api_key, "***") if len(api.api_key) > 8 else text


def _may_be_billed(error: openai.APIError) -> bool:
    status = getattr(error, "status_code", 500)
    return status >= 500 or status == 408


def explain(error: openai.APIError, api: openai.OpenAI) -> str:
    """Describe a server's error in a few words, with no trace of the key, which some servers quote."""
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
