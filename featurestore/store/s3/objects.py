"""Requests to a bucket, retried, with errors that hold no key or token."""

import os
import re
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from obstore import exceptions
from obstore.store import S3Store
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from featurestore.errors import FeaturestoreError

ATTEMPTS, BACKOFF = 7, 0.25
TIMEOUT = 120.0
"""How many seconds of silence end a request. A transfer that keeps moving may take up to `LONGEST_REQUEST`."""
LONGEST_REQUEST = timedelta(hours=6)
SLOWEST_UPLOAD = 20_000
"""In bytes a second. A server is silent while it receives, so an upload's time limit grows with its size."""
LARGE_UPLOAD = 1 << 20
LASTING = re.compile(r"\b(400|401|403|404|405|501) [A-Z]")
# S3 answers a request to the wrong region with a 301 that has no Location, or with a 400 that has this code.
WRONG_REGION = re.compile(r"\b301 [A-Z]|redirect without LOCATION|PermanentRedirect|AuthorizationHeaderMalformed")


class Objects:
    """Credentials, the region and the endpoint come from the AWS_ variables, as obstore reads them."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._store = self._client(TIMEOUT)

    def _client(self, silence: float) -> S3Store:
        bucket, _, prefix = self.url.removeprefix("s3://").partition("/")
        endpoint = next(
            filter(None, map(os.environ.get, ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT"))), ""
        )
        # obstore does not retry a put that timed out, nor a body that broke off; `call` retries everything.
        return S3Store(
            bucket,
            prefix=prefix or None,
            client_options={
                "allow_http": endpoint.startswith("http://"),
                "timeout": LONGEST_REQUEST,
                "read_timeout": timedelta(seconds=silence),
            },
            retry_config={"max_retries": 0},
        )

    def call[Result](self, request: Callable[[S3Store], Result]) -> Result:
        """Make a request, with retries. A missing key raises FileNotFoundError; a failed condition, FileExistsError."""
        retrying = Retrying(
            retry=retry_if_exception(_is_transient),
            stop=stop_after_attempt(ATTEMPTS),
            wait=wait_random_exponential(BACKOFF, min=BACKOFF),
            reraise=True,
        )
        try:
            return retrying(request, self._store)
        except exceptions.AlreadyExistsError, exceptions.PreconditionError:
            raise FileExistsError from None
        except (exceptions.BaseError, FileNotFoundError) as error:
            if "NoSuchBucket" in str(error):
                raise FeaturestoreError(f"The bucket of {self.url} does not exist; create it first.") from None
            if WRONG_REGION.search(str(error)):
                raise FeaturestoreError(
                    f"The bucket of {self.url} is in another region; set AWS_REGION to the bucket's region."
                ) from None
            if isinstance(error, FileNotFoundError):
                raise
            raise FeaturestoreError(f"{self.url} failed ({_cause(error)}); {_cure(error)}.") from None

    def put(self, key: str, data: bytes, mode: Any = "overwrite") -> Any:
        """Write an object and return its ETag.

        If the reply to a conditional put is lost, the retry finds the object there already. That counts as success
        when the object holds these very bytes.
        """
        client = self._client(TIMEOUT + len(data) / SLOWEST_UPLOAD) if len(data) > LARGE_UPLOAD else self._store
        try:
            return self.call(lambda _: client.put(key, data, mode=mode, use_multipart=False))["e_tag"]
        except FileExistsError:
            held, meta = self.get(key)
            if held != data:
                raise
            return meta["e_tag"]

    def get(self, key: str) -> tuple[bytes | None, Any]:
        """An object's content and metadata, or two Nones if it does not exist."""

        def fetch(store: S3Store) -> tuple[bytes, Any]:
            reply = store.get(key)
            meta = reply.meta
            return bytes(reply.bytes()), meta

        try:
            return self.call(fetch)
        except FileNotFoundError:
            return None, None


def _is_transient(error: BaseException) -> bool:
    """Whether an error may pass, so that the request is worth another try."""
    text = str(error)
    if WRONG_REGION.search(text):
        return False
    return isinstance(error, exceptions.GenericError) and ("RequestTimeout" in text or not LASTING.search(text))


def _cause(error: BaseException) -> str:
    """The error's code alone. The whole reply is never shown, because S3 repeats the signed request in it."""
    found = re.search(r"<Code>(\w+)</Code>|status code: (\d{3} [A-Za-z ]+)", str(error))
    return (found[1] or found[2]).strip() if found else "no answer"


def _cure(error: BaseException) -> str:
    if _is_transient(error):
        return "check the network, AWS_ENDPOINT_URL and AWS_ACCESS_KEY_ID, and run it again"
    return "check AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION and the bucket's permissions"
