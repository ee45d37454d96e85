"""The web application: the API, the pages, their files, and how errors are shown."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from importlib.resources import files
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

import featurestore
from featurestore.errors import FeaturestoreError, first_line
from featurestore.server import api, pages, research_pages
from featurestore.server.guard import Guard
from featurestore.server.ready_rows import ReadyRows
from featurestore.server.rendering import PLOTLY_URL, page
from featurestore.server.sandbox import SqlLimits
from featurestore.server.state import ServerState
from featurestore.store.versions import Store


def create_app(
    store: Store, *, hosts: Sequence[str] = (), token: str | None = None, limits: SqlLimits | None = None
) -> FastAPI:
    """Make the ASGI application for a store. It answers to the loopback names and to `hosts`."""
    state = ServerState(store, limits or SqlLimits())

    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        yield
        state.sql.close()

    # FastAPI's own pages of documentation load their scripts from the internet, so /docs is one of ours.
    app = FastAPI(
        title="featurestore",
        version=featurestore.__version__,
        description="Read-only access to a store. Each answer comes from one version of one dataset.",
        docs_url=None,
        redoc_url=None,
        lifespan=lifespan,
    )
    app.state.server = state
    app.include_router(api.router)
    for router in (pages.router, research_pages.router):
        app.include_router(router, include_in_schema=False)
    app.add_api_route(PLOTLY_URL, _plotly, include_in_schema=False)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for kind in (FeaturestoreError, HTTPException, RequestValidationError, Exception):
        app.add_exception_handler(kind, _explain)
    app.add_middleware(ReadyRows, state=state)
    app.add_middleware(Guard, hosts=hosts, token=token)  # The last one added sees each request first.
    return app


def _plotly() -> Response:
    """Plotly's script, from its Python package. The address holds its version, so a browser may keep it for ever."""
    script = str(files("plotly") / "package_data" / "plotly.min.js")
    return FileResponse(script, headers={"cache-control": "private, max-age=31536000, immutable"})


def _explain(request: Request, error: Exception) -> Response:
    """Show an error as a page to a browser, and as JSON to any other client."""
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        faults = [f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()[:5]]
        status, message = 422, f"{'; '.join(faults)}. /docs describes each request."
    elif isinstance(error, FeaturestoreError):
        status, message = 404 if str(error).startswith("Unknown ") else 400, str(error)
    else:
        status, message = 500, f"The server failed ({first_line(error)}); its terminal has the details."
    if "text/html" in request.headers.get("accept", "") and not request.url.path.startswith("/api"):
        return page(request, "error", status=status, message=message)
    return JSONResponse({"detail": message.encode(errors="replace").decode()}, status)
