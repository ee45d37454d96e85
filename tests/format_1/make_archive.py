"""Make `archive.tar.xz`: a store, a cache, three runs and a bundle, exactly as release 0.1.0 wrote them.

Run it with the Python of a checkout of that release (commit 98f000f), never with the present code:

    RELEASE/.venv/bin/python tests/format_1/make_archive.py

All the data is made up. The archive holds:

    inputs/         the files that were read, and `next.csv`, five later sessions that were not
    store/          the dataset `old`, with versions 1 (tagged `first`) and 2
    cache/          the paid replies and the vectors
    hub/            the tiny encoder `example/tiny-bert`, laid out as a Hugging Face cache
    runs/           `trees` (LightGBM), `cnn` (a built-in network) and `own` (inputs/net.py), all trained on version 2
    bundle.zip      the run `trees`, with its bars
    expected/       what the release read from each table and view, and what its runs predicted
"""

import json
import os
import shutil
import string
import subprocess
import sys
import tarfile
from pathlib import Path

HOME = Path("/tmp/featurestore-format-1")
ENCODER, REVISION = "example/tiny-bert", "0123456789abcdef0123456789abcdef01234567"
SYMBOLS = ["AAA", "BBB", "CCC", "DDD"]
PROMPT = """+++
system = "You are a technical analyst."
[schema.properties]
score = { type = "number", description = "From -1 to 1" }
reason = { type = "string" }
+++
RSI is {{ "high" if rsi_14 > 50 else "low" }} and the day was {{ "up" if log_return > 0 else "down" }}.
"""
NETWORK = """import torch

import featurestore as fs


class Net(torch.nn.Module):
    inputs = {"x": fs.Window(["log_return", "rsi_14"], 5)}
    label = fs.Return(1)

    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(10, 1)

    def forward(self, x):
        return self.linear(x.flatten(1))
"""
RECIPE = """universe = "all"
source = "bars.csv"
members = "members.csv"
sectors = "sectors.csv"
pipelines = ["indicators", "visibility", "charts", "analyses", "embeddings"]

[indicators]
columns = ["sma_10", "ema_10", "mom_10", "willr_pos_10", "bop", "rsi_14", "log_return"]

[visibility]
series = ["close", "volume"]

[formulas]
mom = "cs_rank(close / ref(close, 5))"
peer = "sector_demean(log_return)"
cheap = "eps / close"

[analyses]
prompt = "view.j2"

[data.earnings]
file = "earnings.csv"
known_at = "announced"
period = "quarter"
tz = "America/New_York"

[data.news]
file = "news.csv"
known_at = "published"
tz = "UTC"
text = "headline"
"""


def write_inputs(folder):
    from support import PRICES, market, with_split

    bars = with_split(market(SYMBOLS, 95, "2020-01-02"), "AAA", 40, 2)
    row = bars.groupby("symbol").cumcount()
    halted = (bars.symbol == "BBB") & row.between(60, 62)  # 2020-03-30 to 2020-04-01
    bars.loc[halted, [*PRICES, "volume"]] = [*[bars.close[(bars.symbol == "BBB") & (row == 59)].item()] * 4, 0]
    folder.mkdir(parents=True)
    bars[row < 90].to_csv(folder / "bars.csv", index=False)
    bars[row >= 89].to_csv(folder / "next.csv", index=False)
    files = {
        "members.csv": "symbol,start,end\nAAA,2020-01-02,\nBBB,2020-01-02,\nCCC,2020-01-02,\nDDD,2020-02-03,\n",
        "sectors.csv": "symbol,sector\nAAA,Energy\nBBB,Energy\nCCC,Utilities\nDDD,Utilities\n",
        "earnings.csv": "symbol,announced,quarter,eps\nAAA,2020-01-21,2019-12-31,1.5\nBBB,2020-01-28,2019-12-31,0.75\n"
        "AAA,2020-04-21,2020-03-31,1.25\nCCC,2020-04-22,2020-03-31,-0.5\n",
        "news.csv": "symbol,published,headline\nAAA,2020-02-03 13:00,AAA raises its outlook\n"
        "BBB,2020-03-28 09:30,BBB halts trading\nAAA,2020-05-04 21:15,AAA names a new chief\n",
        "view.j2": PROMPT,
        "recipe.toml": RECIPE,
        "net.py": NETWORK,
    }
    for name, text in files.items():
        (folder / name).write_text(text)


def write_encoder(hub):
    import torch
    import transformers

    repository = hub / f"models--{ENCODER.replace('/', '--')}"
    letters = string.ascii_lowercase + string.digits
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    folder = repository / "snapshots" / REVISION
    transformers.BertTokenizer(vocab={word: index for index, word in enumerate(words)}).save_pretrained(folder)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    config = transformers.BertConfig(vocab_size=len(words), max_position_embeddings=128, initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(REVISION)


def write_store():
    import featurestore as fs
    from support.servers import OpenAI, completion

    assert fs.__version__ == "0.1.0"

    def reply(body):
        prompt = body["messages"][-1]["content"]
        score = (0.5 if "high" in prompt else -0.5) + (0.25 if "up" in prompt else -0.25)
        return completion(json.dumps({"score": score, "reason": prompt.strip()}))

    with OpenAI() as server:
        server.reply = reply
        settings = {"llm": "gpt-6-luna", "llm_url": server.url, "embeddings": {"encoder": ENCODER, "precision": "fp32"}}
        fs.build("inputs/recipe.toml", name="old", end="2020-04-30", max_calls=9, **settings)
        fs.tag("old@1", "first")
        snapshot = fs.build(name="old", max_calls=9)
    runs = {
        "trees": fs.train("lightgbm", snapshot, out="runs/trees", columns="rsi_14,log_return,mom", horizon=1),
        "cnn": fs.train("cnn", snapshot, out="runs/cnn", epochs=2),
        "own": fs.train("inputs/net.py:Net", snapshot, out="runs/own", epochs=2),
    }
    fs.bundle(runs["trees"], "bundle.zip", bars=True)
    (expected := HOME / "expected").mkdir()
    for name, run in runs.items():
        fs.predict(run).to_csv(expected / f"{name}.csv", index=False)
    read = {}
    for name in snapshot.sql("SHOW TABLES").name:
        columns = ", ".join(f'"{column}"' for column in snapshot.sql(f"DESCRIBE {name}").column_name)
        query = f"SELECT count(*), md5(string_agg(row({columns})::TEXT, '' ORDER BY row({columns})::TEXT)) FROM {name}"
        read[name] = {
            "query": query,
            "answer": snapshot.connect().execute("SET TimeZone = 'UTC'").execute(query).fetchone(),
        }
    (expected / "tables.json").write_text(json.dumps(read, indent=1))


def main():
    here = Path(__file__).resolve().parent
    if sys.argv[1:] != ["write"]:
        HOME.mkdir()
        try:
            places = {"FEATURESTORE_STORE": "store", "FEATURESTORE_CACHE": "cache", "HF_HUB_CACHE": "hub"}
            environment = {name: str(HOME / place) for name, place in places.items()}
            environment |= {"HF_HUB_OFFLINE": "1", "PYTHONPATH": str(here.parent)}
            # In a process of its own, so that the caches are closed before they are packed.
            subprocess.run(
                [sys.executable, "-B", __file__, "write"], cwd=HOME, env=os.environ | environment, check=True
            )
            with tarfile.open(here / "archive.tar.xz", "w:xz") as archive:
                for path in sorted(HOME.iterdir()):
                    archive.add(
                        path,
                        path.name,
                        filter=lambda entry: entry.replace(uid=0, gid=0, uname="", gname="", deep=False),
                    )
        finally:
            shutil.rmtree(HOME)
    else:
        write_inputs(HOME / "inputs")
        write_encoder(HOME / "hub")
        write_store()


if __name__ == "__main__":
    main()
