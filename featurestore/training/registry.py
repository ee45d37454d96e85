"""Finding a model by its name or as `FILE.py:CLASS`, and describing the code that it runs."""

import os
import sys
from collections.abc import Mapping
from importlib import import_module, metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any

from featurestore.datasets.inputs import Input, Window
from featurestore.datasets.labels import Label, Return
from featurestore.errors import FeaturestoreError, unknown
from featurestore.fingerprints import imported_files, read_code
from featurestore.hashing import hash_values
from featurestore.loading import load_module
from featurestore.locations import shipped
from featurestore.training.model import Model

if TYPE_CHECKING:
    from torch import Tensor, nn

CORE_LIBRARIES = ("numpy", "pandas", "numba")
# The digest of each built-in model's file when this process imported it.
_imported: dict[Path, str] = {}


def models() -> dict[str, str]:
    """The built-in models' names, each with its `module:Class` in the package `featurestore.models`."""
    return import_module("featurestore.models").MODELS


def find_model(name: str) -> type[Model]:
    """The class of a built-in model, or of a user's `FILE.py:CLASS`. A plain torch module is wrapped as a model."""
    file, colon, attribute = name.rpartition(":")
    if not colon:
        _forget_edited_models(_source_file(name))
        module, _, attribute = models()[name].partition(":")
        return getattr(import_module(f"featurestore.models.{module}"), attribute)
    if not Path(file).is_file():
        raise FeaturestoreError(f"There is no file {file}; give a model's name, or FILE.py:CLASS.")
    loaded = load_module(str(Path(file).resolve()), Path(file).read_text("utf-8-sig"))
    classes = {key: value for key, value in vars(loaded).items() if isinstance(value, type)}
    if attribute not in classes:
        raise unknown("class", attribute, classes, file)
    if not issubclass(found := classes[attribute], Model):
        return _wrap_network(found)
    if not hasattr(found, "name"):
        found.name = attribute
    return found


def describe_code(name: str, model: Model) -> dict[str, Any]:
    """What a run records of the code that made it.

    Returns
    -------
    dict
        `code` and `helpers` are the text of a user's file and of the user's modules that it imports. `code_hash`
        covers those or the built-in model, and this package's code for datasets, training and metrics. `libraries`
        gives versions.
    """
    file, is_users = _source_file(name), ":" in name
    own, loop = read_code(file), [read_code(Path(__file__).with_name(part)) for part in ("runs.py", "neural.py")]
    declared = {library for kind in type(model).__mro__ for library in vars(kind).get("libraries", ())}
    versions = {library: metadata.version(library) for library in sorted({*CORE_LIBRARIES, *declared})}
    return {
        "code": file.read_text("utf-8-sig") if is_users else None,
        "helpers": helper_texts(file) if is_users else {},
        "code_hash": hash_values([sorted(code.files.values()) for code in (own, *loop)]),
        "libraries": own.libraries | versions,
    }


def helper_texts(file: Path) -> dict[str, str]:
    """The text of each of the user's modules that a file imports, by its path from the file's folder."""
    file = file.resolve()
    helpers = sorted(path for path in imported_files(file) if path != file)
    return {Path(os.path.relpath(path, file.parent)).as_posix(): path.read_text("utf-8-sig") for path in helpers}


def _source_file(name: str) -> Path:
    if ":" in name:
        return Path(name.rpartition(":")[0])
    if name not in models():
        raise unknown("model", name, models())
    return shipped("models") / f"{models()[name].partition(':')[0]}.py"


def _forget_edited_models(file: Path) -> None:
    """Import the built-in models again if one was edited, so that the code which runs is the code which is hashed."""
    digests = {path: digest for path, digest in read_code(file).files.items() if path.parent == file.resolve().parent}
    if any(_imported.get(path, digest) != digest for path, digest in digests.items()):
        for name in [name for name in sys.modules if name.startswith("featurestore.models.")]:
            del sys.modules[name]
        _imported.clear()
    _imported.update(digests)


def _wrap_network(kind: type) -> type[Model]:
    """A model around a plain torch module, whose optional class attributes `inputs` and `label` say what it wants."""
    from torch.nn import Module

    from featurestore.training.neural import Neural, Shapes

    if not issubclass(kind, Module):
        raise FeaturestoreError(
            f"{kind.__name__} is no model; make it a torch.nn.Module or a featurestore.plugin.Model."
        )

    class Wrapped(Neural):
        name = kind.__name__

        def unused_settings(self) -> dict[str, str]:
            fixed = {"horizon": "since its class fixes the `label`"} if hasattr(kind, "label") else {}
            return super().unused_settings() | fixed

        def inputs(self) -> dict[str, Input]:
            return getattr(kind, "inputs", {"x": Window(["log_return", "volume_log_return"], 30)})

        def label(self) -> Label:
            return getattr(kind, "label", Return(self.settings.horizon))

        def network(self, shapes: Shapes, fitted: "Mapping[str, Tensor]") -> "nn.Module":
            return kind()

    return Wrapped
