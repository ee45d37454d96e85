"""Money: prices, plans, and caps that hold however many calls are in flight."""

import math
import threading
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from featurestore.errors import FeaturestoreError
from featurestore.llm.replies import Reply

Price = tuple[float, float]
CACHE_WRITE_PREMIUM = 1.25  # Newer models bill input that they cache at this rate.
BATCH_RATE = 0.5
BYTES_PER_TOKEN = 4
THINKING_MARGIN = 2


@dataclass(frozen=True)
class Allowance:
    """What one run may spend. Every client that is given the same allowance draws on the same caps."""

    budget: float | None = None
    max_calls: int | None = None
    batch: bool = False

    @classmethod
    def of(cls, budget: float | None, max_calls: int | None, batch: bool = False) -> "Allowance | None":
        """Check the caps. Returns None if neither is given."""
        if not all(cap is None or (math.isfinite(cap) and cap >= 0) for cap in (budget, max_calls)):
            raise FeaturestoreError("--budget and --max-calls must be zero or more.")
        return None if budget is None and max_calls is None else cls(budget, max_calls, batch)

    @cached_property
    def meter(self) -> "Meter":
        """What has been spent so far."""
        return Meter(self)


@dataclass(frozen=True)
class Plan:
    """What answering some prompts would cost.

    Attributes
    ----------
    model : str
        The model's name.
    rows, prompts : int
        How many prompts were given, and how many of them are distinct.
    cached, new : int
        How many distinct prompts have a reply, and how many would be asked.
    input_tokens, output_tokens : int
        Estimates for the new prompts.
    dollars, most_dollars : float or None
        The estimated cost, and the cost with every reply at its length cap. None if the price is unknown.
    failed : int
        How many distinct prompts have failed too often to be asked again.
    """

    model: str
    rows: int
    prompts: int
    cached: int
    new: int
    input_tokens: int
    output_tokens: int
    dollars: float | None
    most_dollars: float | None
    failed: int = 0


def listed_price(model: str) -> Price | None:
    """Return a model's dollars per million input and output tokens, if prices.toml lists it."""
    price = tomllib.loads(Path(__file__).with_name("prices.toml").read_text()).get(model)
    return tuple(price) if price else None


def cost(price: Price | None, input_tokens: float, output_tokens: float) -> float:
    """Return the dollars that the tokens cost, or zero if the price is unknown."""
    return (input_tokens * price[0] + output_tokens * price[1]) / 1e6 if price else 0.0


def most_cost(price: Price | None, input_tokens: float, output_tokens: float) -> float:
    """Return the most dollars that the tokens can cost."""
    return cost(price, input_tokens * CACHE_WRITE_PREMIUM, output_tokens)


def most_output_tokens(max_tokens: int, earlier: Iterable[Reply]) -> int:
    """Return the output tokens to reserve for a call.

    Some servers bill thinking that `max_tokens` does not limit. Only their `earlier` replies show how much, so a call
    reserves `max_tokens` and twice the largest excess seen.
    """
    excesses = (max(reply.hidden_tokens, (reply.output_tokens or 0) - max_tokens) for reply in earlier)
    return max_tokens + THINKING_MARGIN * max(excesses, default=0)


class Meter:
    """Counts calls and dollars. A call reserves the most that it can cost, and gives back the rest once billed."""

    def __init__(self, allowance: Allowance) -> None:
        self._budget = math.inf if allowance.budget is None else allowance.budget
        self._max_calls = math.inf if allowance.max_calls is None else allowance.max_calls
        self._changed = threading.Condition()
        self._in_flight = 0
        self.calls, self.dollars = 0, 0.0

    @property
    def has_budget(self) -> bool:
        return self._budget < math.inf

    def reserve(self, dollars: float, *, wait: bool = True) -> str | None:
        """Return None if the call may go ahead, and otherwise the cap that forbids it."""
        with self._changed:
            while (cap := self._cap_hit(dollars)) and wait and self._in_flight:
                self._changed.wait()
            if not cap:
                self.calls, self.dollars, self._in_flight = self.calls + 1, self.dollars + dollars, self._in_flight + 1
            return cap

    def settle(self, reserved: float, billed: float | None) -> None:
        """Replace a reservation by the bill. `billed` is None if the server turned the request away."""
        with self._changed:
            self.calls -= billed is None
            self.dollars += (billed or 0.0) - reserved
            self._in_flight -= 1
            self._changed.notify_all()

    def _cap_hit(self, dollars: float) -> str | None:
        if self.calls + 1 > self._max_calls:
            return f"--max-calls {self._max_calls} is reached"
        return f"--budget {self._budget:g} is reached" if self.dollars + dollars > self._budget else None
