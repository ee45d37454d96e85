"""What the encoders of texts, images and windows share: the device, the precision, and loading a model."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar

import torch

from featurestore.plugin import Array, FeaturestoreError, first_line

from .revisions import commit_of

Batches = Iterator[tuple[Sequence[int], Array]]
MAX_WORKERS = 8
_ACCELERATOR = threading.Lock()


def best_device() -> str:
    """Return the fastest device that torch can use."""
    return "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"


def best_precision() -> str:
    """Return bf16 only where the hardware has it. Emulated, it is slower than fp32."""
    if best_device() == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if best_device() == "cpu" and torch.cpu._is_avx512_bf16_supported() else "fp32"


def padded(batch: torch.Tensor, size: int) -> torch.Tensor:
    """Repeat a batch's last item until it has `size` items.

    A matrix product rounds differently for different shapes. With one shape for all batches, an input's vector does
    not depend on how many others were new in the same build.
    """
    return torch.cat([batch, batch[-1:].expand(size - len(batch), *batch.shape[1:])])


@contextmanager
def inference() -> Iterator[None]:
    """Run a model without gradients. An accelerator takes one batch at a time, so that its memory is enough."""
    with torch.inference_mode(), nullcontext() if best_device() == "cpu" else _ACCELERATOR:
        yield


def side_by_side(embed: Callable[[Sequence[int]], Array], batches: Iterable[Sequence[int]]) -> Batches:
    """Give each batch of positions with its vectors, in order. Each core prepares and embeds a batch of its own.

    Cores that share one batch wait for each other after every operation, which is ruinous when one of them is busy.
    With an accelerator, the cores prepare the next batches while it works on one.
    """
    threads = torch.get_num_threads()
    workers = min(threads, MAX_WORKERS)
    if workers == 1:
        yield from ((batch, embed(batch)) for batch in batches)
        return
    pool = ThreadPoolExecutor(workers, initializer=torch.set_num_threads, initargs=(threads // workers,))
    running: deque[tuple[Sequence[int], Future[Array]]] = deque()
    try:
        for batch in batches:
            running.append((batch, pool.submit(embed, batch)))
            if len(running) > 2 * workers:
                first, future = running.popleft()
                yield first, future.result()
        yield from ((batch, future.result()) for batch, future in running)
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


def runs_of(positions: Sequence[int], size: int) -> Iterator[Sequence[int]]:
    """Cut some positions into batches of at most `size`."""
    return (positions[start : start + size] for start in range(0, len(positions), size))


class Encoder:
    """A Hugging Face model, loaded on the best device at hand. No code from the hub is run.

    Parameters
    ----------
    name : str
        A model on the hub, or a folder.
    revision : str or None
        A branch, tag or commit.
    settings : mapping
        `precision`, and the other options that decide its vectors.

    Attributes
    ----------
    revision : str or None
        The commit that was loaded, if the model has commits.
    width : int
        The length of its vectors.
    labels : list of str
        The classes whose probabilities follow each vector.
    """

    reads: ClassVar[str]
    width: int

    def __init__(self, name: str, revision: str | None, settings: Mapping[str, Any]) -> None:
        os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
        import transformers
        from huggingface_hub import constants

        # A timeout that is set to years, to mean no limit, overflows in the hub's HTTP client.
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
        self.name, self.settings = name, settings
        self.labels: list[str] = []
        self._dtype = torch.bfloat16 if settings["precision"] == "bf16" else torch.float32
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.revision = commit_of(name, revision, ask_hub=True) or revision
        self._source = {"revision": self.revision, "trust_remote_code": False}
        try:
            self._load(transformers, transformers.PreTrainedConfig.get_config_dict(name, revision=self.revision)[0])
        except FeaturestoreError:
            raise
        except Exception as error:  # The hub, the config, the tokenizer and torch each have their own errors.
            raise FeaturestoreError(
                f"Cannot load the encoder {name} for {self.reads} ({first_line(error)[:120]}); check its "
                "name and the network, or name another with `build --encoder` or the table's `encoder`."
            ) from error
        finally:
            transformers.logging.set_verbosity(verbosity)

    @property
    def facts(self) -> dict[str, Any]:
        """What a version records of the model, so that its table can be declared again without loading it."""
        return {"width": self.width, "labels": self.labels}

    def encode(self, values: Sequence[Any]) -> Batches:
        """Embed some inputs, in any order.

        Yields
        ------
        positions : sequence of int
            Which of `values` one batch has finished.
        vectors : ndarray of shape (positions, width + labels)
            Each one's vector, followed by its class probabilities.
        """
        raise NotImplementedError

    def _load(self, transformers: Any, config: dict[str, Any]) -> None:
        raise NotImplementedError

    def _load_weights(
        self, network: Any, dtype: torch.dtype | None = None, *, needs_pooler: bool = False
    ) -> tuple[Any, bool]:
        """Load a network, and refuse one that would run on random weights. Also say if its pooler has weights."""
        model, loading = network.from_pretrained(
            self.name, dtype=dtype or self._dtype, weights_only=True, output_loading_info=True, **self._source
        )
        if random := sorted(key for key in loading["missing_keys"] if needs_pooler or "pooler" not in key):
            raise ValueError(f"it has no weights for {random[0]}")
        return model.to(best_device()).eval(), not loading["missing_keys"]
