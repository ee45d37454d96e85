"""All that decides a table's values."""

from typing import Any

import featurestore
from featurestore.builder import identity
from featurestore.builder.plugins.context import Context
from featurestore.builder.plugins.stages import Listing, Lookup, Stage
from featurestore.hashing import hash_values


def lineage(stage: Stage, context: Context) -> dict[str, Any]:
    """Its hash, the `identity`, is what every task key starts from."""
    libraries = {name: identity.library_version(name) for name in stage.libraries}
    code = {"version": featurestore.__version__, "code": identity.code_hash(), "libraries": libraries}
    depends = context.depends_on(stage)
    facts = stage.lineage | code | ({"plug-ins": depends["plug-ins"]} if "plug-ins" in depends else {})
    if isinstance(stage, Lookup):
        facts["meaning"] = hash_values(stage.meaning or [stage.lineage, code, depends])
    if not isinstance(stage, Listing):
        facts["reads"] = [stage.source if isinstance(stage, Lookup) else "bars"]
    if "vwap" in depends:
        facts["vwap"] = depends["vwap"]
    return facts | {"identity": hash_values(stage.table, facts, depends, [vars(column) for column in stage.columns])}
