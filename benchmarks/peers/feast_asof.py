"""Feast's point-in-time join on its DuckDB offline store. Registering the features is not timed."""

import json
import sys
import tempfile
import time
from datetime import timedelta
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, RepoConfig, ValueType
from feast.data_format import ParquetFormat
from feast.types import Float32

columns = pq.read_schema(sys.argv[1]).names[2:]
events = pd.read_parquet(sys.argv[2]).rename(columns={"time": "event_timestamp"})
with tempfile.TemporaryDirectory() as folder:
    config = RepoConfig(
        project="bench", provider="local", registry=f"{folder}/registry.db", offline_store={"type": "duckdb"},
        online_store={"type": "sqlite", "path": f"{folder}/online.db"}, entity_key_serialization_version=3,
    )  # fmt: skip
    store, symbol = (
        FeatureStore(config=config),
        Entity(name="symbol", join_keys=["symbol"], value_type=ValueType.STRING),
    )
    source = FileSource(path=str(Path(sys.argv[1]).resolve()), timestamp_field="time", file_format=ParquetFormat())
    schema = [Field(name=name, dtype=Float32) for name in columns]
    # A short time to live is Feast's fast case: without one, it joins each event to every earlier row.
    store.apply(
        [
            symbol,
            FeatureView(name="v", entities=[symbol], schema=schema, source=source, ttl=timedelta(days=5), online=False),
        ]
    )
    times = []
    for _ in range(2):
        started = time.perf_counter()
        found = store.get_historical_features(events, [f"v:{name}" for name in columns]).to_df()
        times.append(time.perf_counter() - started)
assert len(found) == len(events)
print(json.dumps({"rate": len(events) / min(times)}))
