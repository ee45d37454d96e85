import os
import socket
import string
import sys
import uuid

import numpy as np
import pytest
import requests
from hypothesis import HealthCheck, settings

import featurestore as fs
from featurestore.market import calendars, lists
from featurestore.market.sources import service, tushare, yahoo
from featurestore.store.versions import Store
from support import market, s3, servers, with_split

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side.


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch, request):
    """Every test has its own store, cache and folder, and no host but this one unless it is marked `hub`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FEATURESTORE_STORE", str(tmp_path / "store"))
    monkeypatch.setenv("FEATURESTORE_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("FEATURESTORE_RUNS", raising=False)
    for name in (
        "OPENAI_API_KEY",
        "OPENAI_BASE_URL",
        "TUSHARE_TOKEN",
        "http_proxy",
        "https_proxy",
        "HTTP_PROXY",
        "HTTPS_PROXY",
    ):
        monkeypatch.delenv(name, raising=False)
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in s3.environment("http://127.0.0.1:1").items():  # Nothing may look for an instance's keys.
        monkeypatch.setenv(name, value)
    reached, resolve = [], socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", None):
            reached.append(host)
            raise OSError(f"a test tried to reach {host}")
        return resolve(host, *arguments, **options)

    if not request.node.get_closest_marker("hub"):
        monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setattr("curl_cffi.Curl.perform", lambda *arguments, **options: guarded("curl"))
    yield tmp_path
    assert not reached


@pytest.fixture
def build():
    """`fs.build` on made-up bars, with one cheap pipeline unless told otherwise."""
    return lambda source, **settings: fs.build(
        **{"universe": "all", "source": source, "pipelines": "indicators"} | settings
    )


@pytest.fixture
def cli(monkeypatch, capsys):
    """The command, run in this process. Gives its exit status and all that it printed."""
    from featurestore.cli import run

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["featurestore", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            run()
        out, err = capsys.readouterr()
        code = ended.value.code
        return (1, out + err + code) if isinstance(code, str) else (code or 0, out + err)

    return call


@pytest.fixture(scope="session")
def moto():
    with s3.server() as url:
        yield url


@pytest.fixture
def bucket(home, moto, monkeypatch):
    """The store is a prefix of a new bucket."""
    name = f"test-{uuid.uuid4().hex}"
    requests.put(f"{moto}/{name}").raise_for_status()
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto)
    monkeypatch.setenv("FEATURESTORE_STORE", f"s3://{name}/team/store")
    return Store.open()


@pytest.fixture(params=["folder", "s3"])
def store(request, home):
    """The behaviour suite's store, on each back end."""
    return request.getfixturevalue("bucket") if request.param == "s3" else Store.open()


@pytest.fixture
def clock(monkeypatch):
    return lambda moment: monkeypatch.setattr(
        calendars, "now", lambda: np.datetime64(str(moment).replace(" ", "T"), "us")
    )


@pytest.fixture
def no_waiting(monkeypatch):
    for source in (service.Source, yahoo.Yahoo, tushare.Tushare):
        monkeypatch.setattr(source, "pause", 0)
        monkeypatch.setattr(source, "backoff", 0)


@pytest.fixture
def fake_yahoo(monkeypatch, no_waiting, tmp_path):
    import yfinance

    yfinance.set_tz_cache_location(str(tmp_path / "zones"))
    transport, session = servers.Yahoo(), requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, transport)
    monkeypatch.setattr(yahoo.Yahoo, "session", session)
    return transport


@pytest.fixture
def fake_tushare(monkeypatch, no_waiting):
    with servers.Tushare() as server:
        monkeypatch.setattr(tushare.Tushare, "url", server.url)
        monkeypatch.setenv("TUSHARE_TOKEN", "secret-token-123")
        yield server


@pytest.fixture
def fake_github(monkeypatch):
    with servers.Files() as server:
        monkeypatch.setattr(lists, "GITHUB", f"{server.url}/")
        yield server.files


@pytest.fixture
def fake_openai():
    with servers.OpenAI() as server:
        yield server


@pytest.fixture(scope="session")
def make_encoder(tmp_path_factory):
    """A tiny BERT with random weights, which spells words letter by letter."""

    def make(labels=None, seed=0):
        import torch
        import transformers

        folder = tmp_path_factory.mktemp("encoder")
        letters = string.ascii_lowercase + string.digits
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
        transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.BertConfig(
            vocab_size=len(words),
            initializer_range=0.5,
            **sizes,
            **({"id2label": dict(enumerate(labels))} if labels else {}),
        )
        torch.manual_seed(seed)
        (transformers.BertForSequenceClassification if labels else transformers.BertModel)(config).save_pretrained(
            folder
        )
        return folder

    return make


@pytest.fixture(scope="session")
def encoder(make_encoder):
    return str(make_encoder())


@pytest.fixture(scope="session")
def tiny_encoders(tmp_path_factory):
    from support.encoders import save_tiny_encoders

    return save_tiny_encoders(tmp_path_factory.mktemp("encoders"))


@pytest.fixture(scope="session")
def classifier(make_encoder):
    return str(make_encoder(["positive", "negative"]))


@pytest.fixture(scope="session")
def world():
    """Bars as traded, with a split, a halt, a late listing, a delisting, a flat stretch and days with no volume."""
    bars = with_split(market(["AAA", "BBB", "CCC", "DDD", "EEE", "FFF"], 330, "2019-06-03"), "AAA", 200, 4)
    row = bars.groupby("symbol").cumcount()
    flat = (bars.symbol == "EEE") & row.between(150, 215)
    bars.loc[flat, ["open", "high", "low", "close", "volume"]] = [*[bars.close[flat].iloc[0]] * 4, 0]
    gone = (
        ((bars.symbol == "BBB") & row.between(120, 139))
        | ((bars.symbol == "CCC") & (row < 90))
        | ((bars.symbol == "DDD") & (row > 250))
    )
    return bars[~gone].reset_index(drop=True)


@pytest.fixture(scope="session")
def full(world, encoder, tmp_path_factory):
    """`world`, with every default pipeline."""
    folder = tmp_path_factory.mktemp("full")
    embeddings = {"encoder": encoder, "precision": "fp32"}
    return fs.build(universe="all", source=world, embeddings=embeddings, store=folder / "store", cache=folder / "cache")
