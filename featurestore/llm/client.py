"""The public client: plan, ask and replay any prompts."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from featurestore.errors import FeaturestoreError
from featurestore.hashing import hash_values
from featurestore.llm.budget import BATCH_RATE, Allowance, Meter, Plan, Price, cost, listed_price, most_cost
from featurestore.llm.cache import ReplyCache
from featurestore.llm.model import Model
from featurestore.locations import Location, cache_folder
from featurestore.progress import SILENT, Progress

BYTES_PER_TOKEN = 4
USUAL_OUTPUT_TOKENS = 200


class Client:
    """One model on one server, with its settings. Each distinct request is paid for once, across all processes.

    `key_env` names the variable that holds this server's key; OPENAI_API_KEY is the default for OpenAI alone.
    `parameters` go into each request as they are. `price` is dollars per million (input, output) tokens.

        client = fs.llm.Client("gpt-6-luna", system="Answer in one word.")
        client.ask(["Is a falling RSI bullish?"], budget=0.01)
    """

    def __init__(
        self,
        model: str,
        *,
        url: str | None = None,
        key_env: str | None = None,
        system: str | None = None,
        schema: dict[str, Any] | None = None,
        max_tokens: int = 1024,
        parameters: dict[str, Any] | None = None,
        price: Price | None = None,
        concurrency: int = 8,
        requests_per_minute: float | None = None,
        tokens_per_minute: float | None = None,
        cache: Location = None,
    ) -> None:
        if key_env and not key_env.isidentifier():
            raise FeaturestoreError("--llm-key-env takes the name of an environment variable, never the key itself.")
        if max_tokens < 1 or concurrency < 1 or (price and min(price) < 0):
            raise FeaturestoreError("max_tokens and concurrency must be at least 1, and a price at least 0.")
        self.model = Model.of(model, url, system, schema, max_tokens, parameters or {})
        self.price = price or listed_price(model)
        self.cache = ReplyCache(cache_folder(cache))
        self._key_env, self._limits = key_env, (concurrency, requests_per_minute, tokens_per_minute)

    def cached(self, prompts: Sequence[str]) -> list[str | None]:
        """Each prompt's stored reply, or None. Never calls the server."""
        if isinstance(prompts, str):
            raise FeaturestoreError("Give a list of prompts, even for one.")
        keys = list(map(self.model.key, prompts))
        return list(map(self.cache.texts(keys).get, keys))

    def plan(self, prompts: Sequence[str], *, batch: bool = False) -> Plan:
        """What `ask` would cost. Replies are taken to be as long as this model's cached ones, if it has any."""
        new, model, rate = self._missing(prompts), self.model, BATCH_RATE if batch else 1.0
        shared = len(json.dumps([model.settings["messages"], model.schema]))
        tokens_in = sum(len(prompt.encode()) + shared for prompt in new) // BYTES_PER_TOKEN
        tokens_out = int(
            len(new) * min(self.cache.usual_output_tokens(model.name) or USUAL_OUTPUT_TOKENS, model.max_tokens)
        )
        likely = most = None
        if self.price:
            likely = rate * cost(self.price, tokens_in, tokens_out)
            most = rate * most_cost(self.price, sum(map(model.most_input_tokens, new)), len(new) * model.max_tokens)
        distinct = len(set(prompts))
        return Plan(
            model.name, len(prompts), distinct, distinct - len(new), len(new), tokens_in, tokens_out, likely, most
        )

    def ask(
        self,
        prompts: Sequence[str],
        *,
        budget: float | None = None,
        max_calls: int | None = None,
        batch: bool = False,
        progress: Progress = SILENT,
    ) -> list[str]:
        """A reply for each prompt.

        With no cap it only replays. If any is left unanswered it raises, keeping the rest.
        """
        if problem := self.fetch(prompts, Allowance.of(budget, max_calls, batch), progress):
            raise FeaturestoreError(problem)
        return [text or "" for text in self.cached(prompts)]

    def fetch(self, prompts: Sequence[str], allowance: Allowance | None, progress: Progress = SILENT) -> str | None:
        """Put replies in the cache, as far as the allowance goes. Returns why some are still missing, if they are."""
        if not (missing := self._missing(prompts)):
            return None
        if allowance is None and not self._batched(missing):
            plan = self.plan(missing)
            price = f", at about ${plan.dollars:.2g}" if plan.dollars is not None else ""
            raise FeaturestoreError(
                f"{plan.new:,} prompts have no cached reply from {plan.model}{price}; "
                "allow calls with --budget or --max-calls."
            )
        if allowance and self.price is None and (allowance.max_calls is None or allowance.budget is not None):
            raise FeaturestoreError(
                f"The price of {self.model.name} is unknown, so no budget can hold; give --max-calls alone, "
                "or set `price = [input, output]` under [analyses]."
            )
        from filelock import FileLock

        self.cache.path.parent.mkdir(parents=True, exist_ok=True)
        # One spender at a time for a request's settings, so that two processes never buy the same reply.
        with FileLock(self.cache.path.with_name(f"{hash_values(self.model.server, self.model.settings)}.lock")):
            reasons = self._buy(missing, allowance, progress)
        if not (left := self._missing(missing)):
            return None
        if waiting := len(self._batched(left)):
            reasons.append(f"{waiting:,} wait in a batch")
        return (
            f"{len(left):,} of {len(missing):,} new prompts have no reply yet "
            f"({'; '.join(reasons)}); run again to go on."
        )

    def _buy(self, prompts: list[str], allowance: Allowance | None, progress: Progress) -> list[str]:
        import openai

        from featurestore.llm.batches import Batches
        from featurestore.llm.calls import Caller, Limits, explain

        faults: Counter[str] = Counter()
        stopped: str | None = "no --budget or --max-calls was given" if allowance is None else None
        with self.model.connect(self._key_env) as api:
            batches = Batches(api, self.model, self.cache, faults)
            try:
                batches.collect(list(map(self.model.key, prompts)))
                waiting = self._batched(prompts)
                new = [prompt for prompt in self._missing(prompts) if prompt not in waiting]
                if allowance and allowance.batch:
                    stopped = batches.submit(new, Meter(allowance), self.price)
                    batches.collect(list(map(self.model.key, new)))
                elif allowance and new:
                    caller = Caller(
                        api, self.model, self.price, self.cache, Meter(allowance), Limits(*self._limits), faults=faults
                    )
                    with progress.stage("llm", len(new)) as advance:
                        caller.run(new, advance)
                    spent = f", for at most ${caller.meter.dollars:.4f}" if self.price else ""
                    progress.say(f"Made {caller.meter.calls:,} calls to {self.model.name}{spent}.")
                    stopped = caller.stopped
                stopped = stopped if new else None
            except openai.APIError as error:
                stopped = explain(error, api)
        cures = {"cut off": ": raise max_tokens"}
        return [
            *filter(None, [stopped]),
            *(f"{count:,} {fault}{cures.get(fault, '')}" for fault, count in faults.most_common(3)),
        ]

    def _missing(self, prompts: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(p for p, text in zip(prompts, self.cached(prompts), strict=True) if text is None))

    def _batched(self, prompts: Sequence[str]) -> set[str]:
        return set(self.cache.lookup("batched", "prompt", list(map(self.model.key, prompts))).values())
