"""A store with every kind of column, and real servers on loopback ports."""

import threading
from contextlib import contextmanager

import pandas as pd
import pytest
import requests
import uvicorn

import featurestore as fs
from featurestore.server.app import create_app
from featurestore.server.process import _listening
from support import market, servers, with_split
from support.graphs import asking, scoring

MARKUP = "<img src=x onerror=window.ran=1><b>bold</b>"


class Client(requests.Session):
    def __init__(self, url):
        super().__init__()
        self.url, self.trust_env = url, False

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=120, **options)

    def sql(self, query, at="main", **options):
        return self.post(f"/api/{at}/sql", json={"query": query}, **options)


@contextmanager
def running(store, **settings):
    with _listening("127.0.0.1", 0) as listener, Client(f"http://127.0.0.1:{listener.getsockname()[1]}") as client:
        server = uvicorn.Server(uvicorn.Config(create_app(store, **settings), log_level="warning", ws="none"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield client
        finally:
            server.should_exit = server.force_exit = True
            thread.join()
            server.config.app.state.server.sql.close()


@pytest.fixture(scope="session")
def serving():
    return running


@pytest.fixture(scope="session")
def rich(tmp_path_factory, encoder, tiny_encoders):
    """Two versions and two runs. AAA splits on 2020-05-27 and lacks 2020-06-10; a headline is made of markup."""
    folder = tmp_path_factory.mktemp("served")
    bars = with_split(market(["AAA", "BBB", "CCC", "DDD", "EEE", "FFF"], 170), "AAA", 100, 2)
    bars = bars[(bars.symbol != "AAA") | (bars.date != "2020-06-10")]
    news = {"symbol": "AAA", "at": ["2020-07-01 10:00", "2020-07-01 17:00", "2020-08-03 10:00"]}
    pd.DataFrame(news | {"title": [MARKUP, "sales rise", "sales rose"]}).to_csv(folder / "news.csv", index=False)
    settings = {"name": "main", "universe": "all", "store": folder / "store", "cache": folder / "cache"}
    fs.build(source=bars[bars.date < bars.date.max()], pipelines="indicators", **settings)
    fs.tag("main", "paper", store=settings["store"])
    with scoring(servers.OpenAI()) as llm, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        snapshot = fs.build(
            source=bars,
            pipelines="indicators,visibility,charts",
            tables={
                "view": asking(llm, folder, "view", "The trend is {{ trend }}."),
                "why": {"pipeline": "embeddings", "input": "view.reason"},
                "look": {"pipeline": "embeddings", "input": "charts.png", "encoder": str(tiny_encoders["dinov2"])},
            },
            embeddings={"encoder": encoder, "precision": "fp32"},
            data={"news": {"file": "news.csv", "known_at": "at", "text": "title"}},
            budget=1,
            **settings,
        )
    for name, column in (("first", "rsi_14"), ("second", "log_return")):
        fs.train("lightgbm", snapshot, columns=[column], horizon=1, test=0.3, epochs=2, out=folder / name)
    return snapshot


@pytest.fixture(scope="session")
def client(rich):
    with running(rich.store) as client:
        yield client
