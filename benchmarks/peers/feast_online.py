"""Make a Feast repository whose SQLite online store holds some newest rows."""

import json
import sys
from pathlib import Path

import pandas as pd
from feast import Entity, FeatureStore, FeatureView, Field, FileSource, ValueType
from feast.types import Float32

source, folder = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
folder.mkdir()
settings = {
    "project": "bench",
    "provider": "local",
    "registry": str(folder / "registry.db"),
    "online_store": {"type": "sqlite", "path": str(folder / "online.db")},
    "entity_key_serialization_version": 3,
}
(folder / "feature_store.yaml").write_text(json.dumps(settings))
rows, store = pd.read_parquet(source), FeatureStore(str(folder))
symbol = Entity(name="symbol", join_keys=["symbol"], value_type=ValueType.STRING)
schema = [Field(name=name, dtype=Float32) for name in rows.columns[2:]]
view = FeatureView(
    name="v", entities=[symbol], schema=schema, source=FileSource(path=str(source), timestamp_field="time")
)
store.apply([symbol, view])
store.write_to_online_store("v", rows)
print(json.dumps({"rows": len(rows)}))
