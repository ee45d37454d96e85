"""The planner: from a recipe to its graph of tables, before any bars are loaded.

1. List the recipe's declarations: its `pipelines`, those that it implies, and each `[tables.NAME]`.
2. Declare them in turn. One that names a column which is not known yet is tried again after the others.
3. If a whole round adds nothing, the rest hold a cycle or a wrong name, and that is the error.
4. Give each table a level, one above that of any table whose stored values it reads. Levels are built in order.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from operator import or_
from pathlib import Path
from types import CodeType
from typing import Any, NoReturn, get_args

from featurestore.builder.graph.names import Names, NotDeclaredYet
from featurestore.builder.graph.registry import Origin, Registry
from featurestore.builder.plugins.context import BuildSettings, Context, PreviousVersion
from featurestore.builder.plugins.features import Feature, cross_sections_of, scope_of
from featurestore.builder.plugins.options import Options
from featurestore.builder.plugins.requirements import Requirements
from featurestore.builder.plugins.stages import Lookup, Pipeline, Stage
from featurestore.builder.recipe import Recipe
from featurestore.errors import FeaturestoreError, unknown
from featurestore.store.manifest import KEYS, Kind, Manifest
from featurestore.store.versions import Store

RESERVED = """bars adjusted_bars members candidates sessions other_sessions coverage faults corrections""".split()  # noqa: SIM905
IDENTIFIER = re.compile(r"[^\W\d]\w{0,99}")


@dataclass(frozen=True)
class Node:
    """A table of the graph.

    `features` are those that it reads directly, and `reads` has the stored columns behind each of its own columns.
    """

    stage: Stage
    pipeline: str
    origin: Origin
    features: tuple[Feature, ...]
    reads: Mapping[str, frozenset[tuple[str, str]]]
    requires: Requirements
    level: int


@dataclass(frozen=True)
class Graph:
    """A recipe's tables, by name. `context` finds any of their columns."""

    nodes: Mapping[str, Node]
    names: Names
    context: Context

    @cached_property
    def requires(self) -> Requirements:
        return reduce(or_, (node.requires for node in self.nodes.values()), Requirements())

    @property
    def stages(self) -> list[Stage]:
        return [node.stage for node in self.nodes.values()]

    @property
    def pipelines(self) -> dict[str, Pipeline]:
        return {stage.table: stage for stage in self.stages if isinstance(stage, Pipeline)}

    @property
    def files(self) -> list[Path]:
        """The files whose change calls for a build."""
        return [*map(Path, self.names.registry.texts), *(Path(path) for stage in self.stages for path in stage.files)]

    def levels(self) -> Iterator[list[Stage]]:
        """Give the tables in groups, each of which reads only earlier groups."""
        for level in sorted({node.level for node in self.nodes.values()}):
            yield [node.stage for node in self.nodes.values() if node.level == level]


@dataclass(frozen=True)
class _Declaration:
    """One use of a pipeline, under the name `context.table`."""

    pipeline: type[Stage]
    options: Options
    context: Context


def plan(
    recipe: Recipe, previous: PreviousVersion, build: BuildSettings, sent: Mapping[str, str] | None = None
) -> Graph:
    """Declare a recipe's tables, and refuse a cycle, an unknown or ambiguous name, or a column of the wrong kind."""
    registry = Registry.load(recipe.plugins, sent)
    registry.add_kept(recipe.kept)
    names, declared = Names(registry), (*recipe.pipelines, *recipe.options.get("tables", ()))
    context = Context("", recipe.options, declared, registry.plugin_features, previous, build, names)
    declarations = _declarations(recipe, registry, context)
    for name, one in declarations.items():
        if definitions := one.pipeline.definitions(one.options, one.context):
            names.offer(name, definitions, registry.origins[one.pipeline])
    nodes: dict[str, Node] = {}
    waiting = dict.fromkeys(declarations, NotDeclaredYet("", ()))
    while waiting:
        before = len(waiting)
        for name in list(waiting):
            names.asker = name
            try:
                nodes |= _declare(declarations[name], names, nodes)
                del waiting[name]
            except NotDeclaredYet as missing:
                waiting[name] = missing
        names.asker = None
        if len(waiting) == before:
            _refuse(waiting, declarations, names, nodes)
    names.require_unambiguous()
    order = list(declarations)
    return Graph(dict(sorted(nodes.items(), key=lambda item: order.index(names.owners[item[0]]))), names, context)


def plan_of_version(store: Store, manifest: Manifest, *, sent_code: bool = False) -> Graph:
    """Declare the tables of an existing version again, to compute with its features.

    With `sent_code`, the manifest comes from the user's own running build, so its plug-ins' text may be run.
    """
    build = BuildSettings(store.cache, replay=True)
    previous = PreviousVersion(store, manifest, frozen=True)
    return plan(Recipe.of(manifest.recipe), previous, build, manifest.files if sent_code else None)


def _declarations(recipe: Recipe, registry: Registry, context: Context) -> dict[str, _Declaration]:
    known = registry.pipelines
    for name in recipe.pipelines:
        if name not in known:
            raise unknown("pipeline", name, known)
    for name, settings in recipe.options.items():
        if name != "tables":
            if name not in known:
                raise unknown("recipe table", name, [*known, "tables"])
            known[name].Options.parse(settings, name)
    wanted: dict[str, tuple[type[Stage], Mapping[str, Any], str]] = {
        name: (pipeline, recipe.options.get(name, {}), name)
        for name, pipeline in known.items()
        if name in recipe.pipelines or pipeline.implied(context)
    }
    for name, table in recipe.options.get("tables", {}).items():
        if not isinstance(table, dict) or not isinstance(table.get("pipeline"), str):
            raise FeaturestoreError(f'[tables.{name}] needs the key pipeline, such as pipeline = "charts"; add it.')
        if table["pipeline"] not in known:
            raise unknown("pipeline", table["pipeline"], known, f"[tables.{name}]")
        if name in wanted and (table["pipeline"] != name or name in recipe.options):
            raise FeaturestoreError(f"The recipe already has a table {name}; give [tables.{name}] another name.")
        settings = {key: value for key, value in table.items() if key != "pipeline"}
        wanted[name] = known[table["pipeline"]], settings, f"tables.{name}"
    return {
        name: _Declaration(pipeline, pipeline.Options.parse(settings, where), replace(context, table=name))
        for name, (pipeline, settings, where) in wanted.items()
    }


def _declare(declaration: _Declaration, names: Names, earlier: Mapping[str, Node]) -> dict[str, Node]:
    """Make one declaration's tables. If one of them must wait, none is kept."""
    origin, nodes = names.registry.origins[declaration.pipeline], dict(earlier)
    try:
        for stage in declaration.pipeline.tables(declaration.options, declaration.context):
            _require_valid_names(stage, [node.stage for node in nodes.values()])
            own_code = origin if origin.is_plugin else Origin.of(type(stage))
            if isinstance(stage, Lookup) and stage.source not in nodes:
                if names.asker:
                    raise NotDeclaredYet(f"{stage.source}.{stage.key}", ())
                raise FeaturestoreError(
                    f"{stage.table} needs the table {stage.source}; add the pipeline that makes it."
                )
            names.add(stage, declaration.context.table, own_code)
            nodes[stage.table] = _node(stage, declaration.pipeline.name, own_code, names, nodes)
    except NotDeclaredYet:
        names.stages = {table: stage for table, stage in names.stages.items() if table in earlier}
        raise
    return nodes


def _node(stage: Stage, pipeline: str, origin: Origin, names: Names, nodes: Mapping[str, Node]) -> Node:
    features: dict[str, Feature] = {}
    reads: dict[str, frozenset[tuple[str, str]]] = {}
    requires = Requirements()
    if isinstance(stage, Pipeline):
        for column, inputs in stage.inputs().items():
            found = [names.source(name) for name in inputs]
            features |= {one.key: one for one in found if isinstance(one, Feature)}
            reads[column] = frozenset().union(
                *(one.requires.columns if isinstance(one, Feature) else [(one.table, one.column.name)] for one in found)
            )
        if origin.is_plugin:
            features |= {one.key: one for one in _mentioned(stage, names)}
        requires = reduce(or_, (one.requires for one in features.values()), requires | stage.requires)
        if stage.scope == "symbol" and scope_of(features.values()) == "date":
            stage.scope, stage.cross_sections = "date", cross_sections_of(features.values())
    elif isinstance(stage, Lookup):
        asked = frozenset((stage.source, column) for column in (stage.key, *stage.needs))
        reads = dict.fromkeys((column.name for column in stage.columns), asked)
        requires = Requirements(columns=asked)
    requires |= Requirements(columns=frozenset().union(*reads.values()))
    if stage.table in requires.tables:
        raise FeaturestoreError(f"The table {stage.table} reads its own columns, which is a cycle; read other inputs.")
    for table in requires.tables:
        if table not in nodes:
            raise NotDeclaredYet(f"{table}.", ()) if names.asker else unknown("table", table, nodes, stage.table)
    # Static tables are written before anything is computed, so reading one adds no level.
    levels = [nodes[table].level + isinstance(nodes[table].stage, Pipeline | Lookup) for table in requires.tables]
    return Node(stage, pipeline, origin, tuple(features.values()), reads, requires, max(levels, default=0))


def _mentioned(stage: Stage, names: Names) -> Iterator[Feature]:
    """Find the features that a plug-in's methods name in strings, so that one left out of `inputs` is not missed."""
    pending = [method.__code__ for method in vars(type(stage)).values() if hasattr(method, "__code__")]
    own = {stage.table, *(column.name for column in stage.columns)}
    while pending:
        constants = pending.pop().co_consts
        pending += [constant for constant in constants if isinstance(constant, CodeType)]
        for name in (constant for constant in constants if isinstance(constant, str) and constant not in own):
            with suppress(NotDeclaredYet, FeaturestoreError):
                if re.fullmatch(r"\w+(\.\w+)?", name) and (found := names.feature(name)).table != stage.table:
                    yield found


def _refuse(
    waiting: Mapping[str, NotDeclaredYet],
    declarations: Mapping[str, _Declaration],
    names: Names,
    nodes: Mapping[str, Node],
) -> NoReturn:
    """Follow who waits for whom, to a cycle or to the declaration that has a wrong name."""
    # A bare name could be a column of any of these, whose columns are not known.
    opaque = [name for name in waiting if not names.offers(name)]
    path = [(opaque or list(waiting))[0]]
    while "." in (wanted := waiting[path[-1]].name) and (table := wanted.partition(".")[0]) in waiting:
        if table in path:
            steps = [step for name in path[path.index(table) :] for step in (*waiting[name].via, waiting[name].name)]
            raise FeaturestoreError(
                f"The table {table} depends on itself ({' -> '.join([table, *steps])}); break that cycle."
            )
        path.append(table)
    try:
        _declare(declarations[path[-1]], names, nodes)
    except FeaturestoreError as error:
        rivals = [name for name in opaque if name != path[-1] or waiting[name].via]
        if "." not in wanted and rivals and "Unknown" in str(error):
            raise FeaturestoreError(
                f"{error} If {wanted} is a column of {' or '.join(rivals)}, the tables depend on each other in a cycle."
            ) from None
        raise
    raise AssertionError(f"{path[-1]} was waiting for {wanted}, which exists")


def _require_valid_names(stage: Stage, earlier: Sequence[Stage]) -> None:
    taken = {name.lower() for other in earlier for name in (other.table, *other.views)}
    for table in (stage.table, *stage.views):
        if table.lower() in (*RESERVED, *taken) or not IDENTIFIER.fullmatch(table):
            raise FeaturestoreError(f"{table!r} cannot name a table; use a new name of letters, digits and _.")
    seen = {*KEYS, *(key.lower() for key in getattr(stage, "keys", ()))}
    for column in stage.columns:
        if column.name.lower() in seen or not IDENTIFIER.fullmatch(column.name):
            raise FeaturestoreError(
                f"{stage.table} cannot have a second or oddly named column {column.name!r}; rename it."
            )
        if column.kind not in get_args(Kind):
            raise unknown("kind", column.kind, get_args(Kind), f"{stage.table}.{column.name}")
        if column.kind == "vector" and not column.width:
            raise FeaturestoreError(f"The vector column {stage.table}.{column.name} needs a `width`; give it one.")
        seen.add(column.name.lower())
