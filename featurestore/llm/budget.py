"""Money: prices, plans, and caps that hold however many calls are in flight."""

import math
import threading
import tomllib
from dataclasses import dataclass
from pathlib import Path

from featurestore.errors import FeaturestoreError

Price = tuple[float, float]
CACHE_WRITE_PREMIUM = 1.25  # Newer models bill input that they cache at this rate.
BATCH_RATE = 0.5


@dataclass(frozen=True)
class Allowance:
    """What one run may spend. With neither cap, it makes no call."""

    budget: float | None = None
    max_calls: int | None = None
    batch: bool = False

    @classmethod
    def of(cls, budget: float | None, max_calls: int | None, batch: bool = False) -> "Allowance | None":
        if not all(cap is None or (math.isfinite(cap) and cap >= 0) for cap in (budget, max_calls)):
            raise FeaturestoreError("--budget and --max-calls must be zero or more.")
        return None if budget is None and max_calls is None else cls(budget, max_calls, batch)


@dataclass(frozen=True)
class Plan:
    """Tokens and `dollars` are estimates for the `new` prompts; `most_dollars` has every reply at its length cap."""

    model: str
    rows: int
    prompts: int
    cached: int
    new: int
    input_tokens: int
    output_tokens: int
    dollars: float | None
    most_dollars: float | None


def listed_price(model: str) -> Price | None:
    price = tomllib.loads(Path(__file__).with_name("prices.toml").read_text()).get(model)
    return tuple(price) if price else None


def cost(price: Price | None, input_tokens: float, output_tokens: float) -> float:
    return (input_tokens * price[0] + output_tokens * price[1]) / 1e6 if price else 0.0


def most_cost(price: Price | None, input_tokens: float, output_tokens: float) -> float:
    return cost(price, input_tokens * CACHE_WRITE_PREMIUM, output_tokens)


class Meter:
    """A call first reserves the most that it can cost, and gives back the rest when its bill is known."""

    def __init__(self, allowance: Allowance) -> None:
        self._budget = math.inf if allowance.budget is None else allowance.budget
        self._max_calls = math.inf if allowance.max_calls is None else allowance.max_calls
        self._changed = threading.Condition()
        self._in_flight = 0
        self.calls, self.dollars = 0, 0.0

    def reserve(self, dollars: float, *, wait: bool = True) -> str | None:
        """None if the call may go ahead; otherwise the cap that forbids it."""
        with self._changed:
            while (cap := self._cap_hit(dollars)) and wait and self._in_flight:
                self._changed.wait()
            if not cap:
                self.calls, self.dollars, self._in_flight = self.calls + 1, self.dollars + dollars, self._in_flight + 1
            return cap

    def settle(self, reserved: float, billed: float | None) -> None:
        """`billed` is None for a request that the server turned away, which counts as no call."""
        with self._changed:
            self.calls -= billed is None
            self.dollars += (billed or 0.0) - reserved
            self._in_flight -= 1
            self._changed.notify_all()

    def _cap_hit(self, dollars: float) -> str | None:
        if self.calls + 1 > self._max_calls:
            return f"--max-calls {self._max_calls} is reached"
        return f"--budget {self._budget:g} is reached" if self.dollars + dollars > self._budget else None
