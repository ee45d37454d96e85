"""The public client: plan, ask and replay any prompts."""

import json
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from featurestore.errors import FeaturestoreError
from featurestore.llm.attachments import image_size, split_images
from featurestore.llm.budget import (
    BATCH_RATE,
    BYTES_PER_TOKEN,
    Allowance,
    Plan,
    Price,
    cost,
    listed_price,
    most_cost,
    most_output_tokens,
)
from featurestore.llm.cache import ReplyCache
from featurestore.llm.dialects import Dialect, is_openai, most_input_tokens
from featurestore.llm.image_tokens import likely_image_tokens
from featurestore.llm.keys import check_key_variable
from featurestore.llm.model import Model
from featurestore.llm.replies import CUT_OFF
from featurestore.locations import Location, cache_folder
from featurestore.progress import SILENT, Progress

USUAL_OUTPUT_TOKENS = 200


class Client:
    """One model on one server, with its settings. Each distinct request is paid for once, across all processes.

    Parameters
    ----------
    model : str
        The model's name on the server.
    url : str, optional
        The base address of any server with Chat Completions. The default is OpenAI.
    key_env : str, optional
        The environment variable that holds the server's key. ``OPENAI_API_KEY`` is the default for OpenAI alone.
    system : str, optional
        The system message.
    schema : dict, optional
        A JSON schema of an object, which every reply must follow.
    max_tokens : int
        The length cap of a reply.
    parameters : dict, optional
        Further fields of each request, such as ``{"temperature": 0}``.
    price : tuple of float, optional
        Dollars per million input and output tokens. The default is the listed price.
    concurrency : int
        The most calls in flight.
    requests_per_minute, tokens_per_minute : float, optional
        Rate limits to stay under.
    cache : path, optional
        The cache folder.

    Examples
    --------
    >>> client = fs.llm.Client("gpt-6-luna", system="Answer in one word.")
    >>> client.ask(["Is a falling RSI bullish?"], budget=0.01)
    ['No']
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
        check_key_variable(key_env)
        if max_tokens < 1 or concurrency < 1 or (price and min(price) < 0):
            raise FeaturestoreError("max_tokens and concurrency must be at least 1, and a price at least 0.")
        self.model = Model.of(model, url, system, schema, max_tokens, parameters or {})
        self.price = price or listed_price(model)
        self.cache = ReplyCache(cache_folder(cache))
        self._key_env, self._limits = key_env, (concurrency, requests_per_minute, tokens_per_minute)

    def cached(self, prompts: Sequence[str]) -> list[str | None]:
        """Look prompts up in the cache, without calling the server.

        Parameters
        ----------
        prompts : sequence of str

        Returns
        -------
        list of str or None
            Each prompt's stored reply, or None if it has none.
        """
        if isinstance(prompts, str):
            raise FeaturestoreError("Give a list of prompts, even for one.")
        keys = list(map(self.model.key, prompts))
        return list(map(self.cache.texts(keys).get, keys))

    def plan(self, prompts: Sequence[str], *, batch: bool = False) -> Plan:
        """Estimate what `ask` would cost. Replies are taken to be as long as this model's cached ones, if it has any.

        Parameters
        ----------
        prompts : sequence of str
        batch : bool
            Whether to price them for the Batch API.

        Returns
        -------
        Plan
        """
        missing, model, rate = self._missing(prompts), self.model, BATCH_RATE if batch else 1.0
        new = self._askable(missing)
        shared = len(json.dumps([model.settings["messages"], model.schema]))
        parts = list(map(split_images, new))
        tokens_in = sum(len(text.encode()) + shared for text, _ in parts) // BYTES_PER_TOKEN
        tokens_in += sum(likely_image_tokens(model.name, *image_size(url)) for _, urls in parts for url in urls)
        longest = most_output_tokens(model.max_tokens, self.cache.recent_replies(model))
        tokens_out = int(len(new) * min(self.cache.usual_output_tokens(model.name) or USUAL_OUTPUT_TOKENS, longest))
        likely = most = None
        if self.price:
            likely = rate * cost(self.price, tokens_in, tokens_out)
            dialect = Dialect.of(model)
            most_in = sum(most_input_tokens(dialect.body(model, prompt)) for prompt in new)
            most = rate * most_cost(self.price, most_in, len(new) * longest)
        distinct, failed = len(set(prompts)), len(missing) - len(new)
        cached = distinct - len(missing)
        return Plan(model.name, len(prompts), distinct, cached, len(new), tokens_in, tokens_out, likely, most, failed)

    def ask(
        self,
        prompts: Sequence[str],
        *,
        budget: float | None = None,
        max_calls: int | None = None,
        batch: bool = False,
        progress: Progress = SILENT,
    ) -> list[str]:
        """Return a reply for each prompt, paying only for those that are not cached.

        Parameters
        ----------
        prompts : sequence of str
        budget : float, optional
            The most dollars to spend.
        max_calls : int, optional
            The most calls to make. With neither cap, replies come only from the cache.
        batch : bool
            Submit new prompts to the Batch API. A later call collects the results.
        progress : Progress, optional
            Where to report progress.

        Returns
        -------
        list of str
            The replies, in the order of `prompts`.

        Raises
        ------
        FeaturestoreError
            If any prompt is left unanswered. The replies that were paid for stay in the cache.
        """
        if problem := self.fetch(prompts, Allowance.of(budget, max_calls, batch), progress):
            raise FeaturestoreError(problem)
        return [text or "" for text in self.cached(prompts)]

    def fetch(self, prompts: Sequence[str], allowance: Allowance | None, progress: Progress = SILENT) -> str | None:
        """Put replies in the cache, as far as the allowance goes.

        Parameters
        ----------
        prompts : sequence of str
        allowance : Allowance or None
            What may be spent. With None, batches are collected, and a prompt that needs a call is an error.
        progress : Progress, optional
            Where to report progress.

        Returns
        -------
        str or None
            Why some prompts still have no reply, or None if all have one.
        """
        if not (missing := self._missing(prompts)):
            return None
        reasons = self._buy(askable, allowance, progress) if (askable := self._askable(missing)) else []
        return self._shortfall(missing, reasons)

    def _shortfall(self, prompts: list[str], reasons: list[str]) -> str | None:
        """Say how many of `prompts` have no reply, why, and what to do."""
        if not (left := self._missing(prompts)):
            return None
        if waiting := len(self._batched(left)):
            reasons = [*reasons, f"{waiting:,} wait in a batch"]
        final = Counter(failure.fault for failure in self.cache.failures(self.model, left).values() if failure.is_final)
        if final:
            reasons = [
                *reasons,
                f"{final.total():,} keep failing, and are no longer asked ({', '.join(_counted(final))})",
            ]
        cure = (
            "run again to go on" if final.total() < len(left) else "change the prompt, or run `featurestore llm retry`"
        )
        return f"{len(left):,} of {len(prompts):,} new prompts have no reply yet ({'; '.join(reasons)}); {cure}."

    def _buy(self, missing: list[str], allowance: Allowance | None, progress: Progress) -> list[str]:
        """Check that spending is allowed, and get replies. Returns the reasons for any that are still missing."""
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
                "or set `price = [input, output]` beside `llm` in the recipe."
            )
        from filelock import FileLock

        self.cache.path.parent.mkdir(parents=True, exist_ok=True)
        # One spender at a time for a request's settings, so that two processes never buy the same reply.
        with FileLock(self.cache.path.with_name(f"{self.model.identity}.lock")):
            return self._request(missing, allowance, progress)

    def _request(self, prompts: list[str], allowance: Allowance | None, progress: Progress) -> list[str]:
        import openai

        from featurestore.llm.batches import Batches
        from featurestore.llm.calls import Caller, Limits, explain

        faults: Counter[str] = Counter()
        stopped: str | None = "no --budget or --max-calls was given" if allowance is None else None
        with self.model.connect(self._key_env) as api:
            batches = Batches(api, self.model, self.cache, faults)
            try:
                if allowance and (allowance.batch or is_openai(self.model)):
                    with suppress(openai.NotFoundError, openai.PermissionDeniedError):  # It may not list batches.
                        batches.adopt()
                batches.collect(prompts)
                waiting = self._batched(prompts)
                new = [prompt for prompt in self._askable(self._missing(prompts)) if prompt not in waiting]
                failures = self.cache.failures(self.model, new)
                if allowance and allowance.batch:
                    new.sort(key=failures.__contains__)
                    stopped = batches.submit(new, allowance.meter, self.price)
                    batches.collect(new)
                elif allowance and new:
                    caller = Caller(
                        api, self.model, self.price, self.cache, allowance.meter, Limits(*self._limits), faults=faults
                    )
                    calls, dollars = allowance.meter.calls, allowance.meter.dollars
                    with progress.stage("llm", len(new)) as advance:
                        caller.run(new, failures, advance)
                    spent = f", for at most ${allowance.meter.dollars - dollars:.4f}" if self.price else ""
                    progress.say(f"Made {allowance.meter.calls - calls:,} calls to {self.model.name}{spent}.")
                    stopped = caller.stopped
                stopped = stopped if new else None
            except openai.APIError as error:
                stopped = explain(error, api)
            except json.JSONDecodeError:
                stopped = "the server's answer about a batch is not JSON"
        return [*filter(None, [stopped]), *_counted(faults)]

    def _askable(self, missing: list[str]) -> list[str]:
        """Leave out the prompts that have failed too often to be paid for again."""
        failures = self.cache.failures(self.model, missing)
        return [prompt for prompt in missing if not (prompt in failures and failures[prompt].is_final)]

    def _missing(self, prompts: Sequence[str]) -> list[str]:
        return list(dict.fromkeys(p for p, text in zip(prompts, self.cached(prompts), strict=True) if text is None))

    def _batched(self, prompts: Sequence[str]) -> set[str]:
        return set(self.cache.lookup("batched", "prompt", list(map(self.model.key, prompts))).values())


def _counted(faults: Counter[str]) -> list[str]:
    cures = {CUT_OFF: ": raise max_tokens"}
    return [f"{count:,} {fault}{cures.get(fault, '')}" for fault, count in faults.most_common(3)]


def retry_failed(*, cache: Location = None) -> int:
    """Let the prompts that kept failing be asked again, under a later run's caps.

    Parameters
    ----------
    cache : path, optional
        The cache folder.

    Returns
    -------
    int
        How many prompts had failed.
    """
    return ReplyCache(cache_folder(cache)).forget_failures()
