"""`fs.serve`: listen on an address, and answer until interrupted."""

import ipaddress
import os
import socket
from collections.abc import Sequence
from contextlib import suppress

import uvicorn

from featurestore.errors import FeaturestoreError
from featurestore.locations import Location
from featurestore.server.app import create_app
from featurestore.server.sandbox import SqlLimits
from featurestore.store.versions import Store

TOKEN_VARIABLE = "FEATURESTORE_TOKEN"
SHORTEST_TOKEN = 16


def serve(
    *,
    port: int = 8000,
    host: str = "127.0.0.1",
    allow_hosts: Sequence[str] = (),
    token: str | None = None,
    sql_seconds: float = SqlLimits.seconds,
    sql_megabytes: int = SqlLimits.megabytes,
    sql_rows: int = SqlLimits.rows,
    store: Location = None,
    cache: Location = None,
) -> None:
    """Serve a store's pages and API, print their address, and return when interrupted. Nothing is written or spent.

    Parameters
    ----------
    port : int, default 8000
        The port. With 0, the system chooses a free one.
    host : str, default "127.0.0.1"
        The address to listen on. Any but a loopback address needs a token.
    allow_hosts : sequence of str
        Further names by which clients may call the server, such as a proxy's. They need a token too.
    token : str, optional
        The secret that every request must then carry. By default `FEATURESTORE_TOKEN`.
    sql_seconds, sql_megabytes, sql_rows : optional
        The most time, memory and rows of one query.
    store, cache : str or Path, optional
        The store, and the cache whose LLM costs are shown.

    Examples
    --------
    >>> fs.serve(port=8080)  # doctest: +SKIP
    """
    token, opened = token or os.environ.get(TOKEN_VARIABLE) or None, Store.open(store, cache)
    if token is None and (allow_hosts or not _is_loopback(host)):
        raise FeaturestoreError(
            f"Other machines could reach {', '.join(allow_hosts) or host or 'every address'}, so it needs a token; "
            f"set {TOKEN_VARIABLE} to a random text of at least {SHORTEST_TOKEN} characters."
        )
    if token and len(token) < SHORTEST_TOKEN:
        raise FeaturestoreError(f"That token is easy to guess; use at least {SHORTEST_TOKEN} random characters.")
    names = [host, *allow_hosts, *([] if _is_loopback(host) else [socket.gethostname()])]
    app = create_app(opened, hosts=names, token=token, limits=SqlLimits(sql_seconds, sql_megabytes, sql_rows))
    config = uvicorn.Config(app, log_level="warning", proxy_headers=False, ws="none", timeout_graceful_shutdown=2)
    with _listening(host, port) as listener, suppress(KeyboardInterrupt):
        address = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        print(f"Serving {opened.root} at {address} (Ctrl+C stops it)", flush=True)
        uvicorn.Server(config).run([listener])


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _listening(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        reason = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise FeaturestoreError(f"Cannot listen on {host}:{port} ({reason}); give another --port or --host.") from None
    # Connections inherit this. Without it, an answer's body waits 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
