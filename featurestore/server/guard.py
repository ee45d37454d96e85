"""Which requests are answered at all.

Any page that the user has open can send requests to a loopback address. Checking `Host` stops a site that points its
own name at this machine, and checking `Origin` and `Sec-Fetch-Site` stops the others.
"""

import base64
import hmac
import re
from collections.abc import Iterable

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")
MOST_BODY_BYTES = 32 << 20
POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self' data: blob:; "
    "style-src 'self' 'unsafe-inline'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)
HEADERS = [
    (b"content-security-policy", POLICY.encode()),
    (b"x-content-type-options", b"nosniff"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"referrer-policy", b"same-origin"),
]


class Guard:
    """Middleware that refuses foreign, cross-site, unauthorised and oversized requests."""

    def __init__(self, app: ASGIApp, hosts: Iterable[str], token: str | None) -> None:
        self.app, self.token = app, token
        self.hosts = {host.lower() for host in (*LOOPBACK_NAMES, *hosts)}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *HEADERS]
            await send(message)

        answer = self._refusal(scope) if scope["type"] == "http" else None
        await (answer or self.app)(scope, receive, send_with_headers)

    def _refusal(self, scope: Scope) -> JSONResponse | None:
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        host = headers.get("host", "").lower()
        named, own_address = HOST.fullmatch(host), (scope.get("server") or [None])[0]
        if not named or ((name := named[1] or named[2]) not in self.hosts and name != own_address):
            return _refuse(403, "This server does not answer to that Host name; start it with --allow-host NAME.")
        foreign = "origin" in headers and headers["origin"].lower() not in (f"http://{host}", f"https://{host}")
        if foreign or headers.get("sec-fetch-site", "none") not in ("none", "same-origin"):
            return _refuse(403, "Requests from other sites are refused; paste the address into the browser instead.")
        if self.token and not hmac.compare_digest(_secret(headers.get("authorization", "")), self.token.encode()):
            message = "Send the header `Authorization: Bearer TOKEN`. In a browser, give the token as the password."
            return _refuse(401, message, {"www-authenticate": 'Basic realm="featurestore"'})
        if "transfer-encoding" in headers:
            return _refuse(411, "Send the request with a Content-Length.")
        if int(headers.get("content-length", 0)) > MOST_BODY_BYTES:
            return _refuse(413, f"A request holds at most {MOST_BODY_BYTES >> 20} MB; send it in pieces.")
        return None


def _secret(authorization: str) -> bytes:
    """The bearer token, or the password that a browser sends."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() != "basic":
        return value.encode("latin-1")
    try:
        return base64.b64decode(value).partition(b":")[2]
    except ValueError:
        return b""


def _refuse(status: int, message: str, headers: dict[str, str] | None = None) -> JSONResponse:
    return JSONResponse({"detail": message}, status, headers)
