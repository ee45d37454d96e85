"""All that decides a table's values, besides the stored data that it reads.

That is its own code and what that imports, its options, its libraries' versions, and the same of every feature behind
it. The hash of these, the table's `identity`, starts the key of each of its tasks.
"""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import featurestore
from featurestore.builder import identity
from featurestore.builder.graph.planner import Graph, Node
from featurestore.builder.plugins.costly import CostlyStep
from featurestore.builder.plugins.features import Feature
from featurestore.builder.plugins.stages import Lookup, Pipeline
from featurestore.fingerprints import code_hash, own_code_hash
from featurestore.hashing import hash_values


def lineage(graph: Graph, table: str) -> dict[str, Any]:
    """Describe how a table is made, as its manifest entry records it."""
    node = graph.nodes[table]
    stage, behind = node.stage, _behind(graph, node.features)
    origins = {node.origin, *filter(None, map(graph.names.origin, behind))}
    declared = {*stage.libraries, *(name for origin in origins for name in origin.libraries)}
    libraries = {name: identity.library_version(name) for name in sorted(declared)}
    libraries |= {name: version for origin in origins for name, version in origin.code.libraries.items()}
    facts = stage.lineage | {"code": hash_values(node.origin.code.hash, _engine_hash()), "libraries": libraries}
    if behind:
        facts["inputs"] = hash_values(sorted(_fingerprint(graph, feature) for feature in behind))
    if plugins := sorted(origin.code.hash for origin in origins if origin.is_plugin):
        facts["plug-ins"] = hash_values(plugins)
    if node.origin.is_plugin and stage.files:
        facts["files"] = hash_values(list(identity.file_hashes(map(Path, stage.files)).values()))
    # A column's definition is prose, which may come from a docstring.
    shape = [(column.name, column.kind, column.unit, column.width) for column in stage.columns]
    if isinstance(stage, Lookup):
        facts["meaning"] = _meaning(node, stage, [shape, facts.get("files")])
    if isinstance(stage, Pipeline | Lookup):
        facts["reads"] = _tables_read(node, behind)
    facts |= {feature.name: feature.definition for feature in behind if feature.key == "vwap"}
    key = hash_values(table, facts, shape, getattr(stage, "keys", ()))
    return facts | {"pipeline": node.pipeline, "version": featurestore.__version__, "identity": key}


def _meaning(node: Node, stage: Lookup, outputs: object) -> str:
    """Hash what decides a lookup's answers. A new release of the engine or of a library pays for none again."""
    if stage.meaning:
        return hash_values(stage.meaning)
    if isinstance(stage, CostlyStep) and stage.version is not None:
        return hash_values(stage.name, stage.version, stage.lineage, outputs)
    code = node.origin.code
    files = code.user_files if node.origin.is_plugin else code.files
    return hash_values(node.pipeline, sorted(code.files[path] for path in files), stage.lineage, outputs)


def _behind(graph: Graph, features: Iterable[Feature]) -> list[Feature]:
    """List some features and all that they read in turn."""
    found: dict[str, Feature] = {}
    pending = list(features)
    while pending:
        if (feature := pending.pop()).key not in found:
            found[feature.key] = feature
            pending += map(graph.names.feature, feature.inputs)
    return list(found.values())


def _fingerprint(graph: Graph, feature: Feature) -> str:
    origin = graph.names.origin(feature)
    written_by_hand = origin is None or feature.key in graph.names.registry.features
    definition = "" if written_by_hand else feature.definition
    inputs = [graph.names.feature(name).key for name in feature.inputs]
    return hash_values(feature.key, definition, feature.version, feature.unit, inputs, origin and origin.code.hash)


def _tables_read(node: Node, behind: list[Feature]) -> list[str]:
    if isinstance(node.stage, Lookup):
        return [node.stage.source]
    others = {*node.requires.tables, *(feature.table for feature in behind)} - {"", node.stage.table}
    return ["bars", *sorted(others)]


@cache
def _engine_hash() -> str:
    """Hash the code between the store and a pipeline: the frame, the units, and how jobs read and combine values."""
    builder = Path(__file__).parents[1]
    modules = ("job", "tails", "patching", "shuffle", "lookups", "stored", "stored_events")
    jobs = [own_code_hash(builder / "jobs" / f"{name}.py") for name in modules]
    return hash_values(code_hash(builder / "plugins" / "stages.py"), jobs)
