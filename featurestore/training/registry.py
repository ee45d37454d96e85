"""Finding a model by its name, as `FILE.py:CLASS` or as an object, and describing the code that it runs."""

import os
import sys
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from featurestore.errors import FeaturestoreError, unknown
from featurestore.fingerprints import read_code
from featurestore.hashing import hash_values
from featurestore.loading import load_module
from featurestore.locations import absolute, shipped
from featurestore.training.estimators import Estimator, wrap_estimator
from featurestore.training.model import Model
from featurestore.training.objects import Fingerprint, class_source, source_file

CORE_LIBRARIES = ("numpy", "pandas", "numba")
IN_MEMORY = "<memory>"
# The digest of each built-in model's file when this process imported it.
_imported: dict[Path, str] = {}
# The classes that this process has trained, by the hash in their runs' records.
_trained: dict[str, type] = {}


@dataclass(frozen=True)
class ModelSource:
    """Where a model comes from. `name` is a built-in's or `FILE.py:CLASS`; `value` is set for an object."""

    name: str
    value: Any = None

    @classmethod
    def of(cls, model: Any) -> "ModelSource":
        """Describe what a user passed as a model."""
        if isinstance(model, str):
            file, colon, attribute = model.rpartition(":")
            return cls(f"{absolute(file)}:{attribute}" if colon else model)
        if hasattr(model, "get_params") and hasattr(model, "fit"):
            return cls(Estimator.name, model)
        if not isinstance(model, type):
            raise FeaturestoreError(
                "A model is a name, FILE.py:CLASS, a class or a scikit-learn estimator, not an instance of "
                f"{type(model).__name__}; for a network, give its class and its arguments: fs.train(Net, snap, n=8)."
            )
        return cls(f"{source_file(model) or IN_MEMORY}:{model.__name__}", model)

    def load(self) -> type[Model]:
        """The model's class."""
        return find_model(self.name) if self.value is None else as_model(self.value)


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
    return as_model(load_class(Path(file), Path(file).read_text("utf-8-sig"), attribute))


def load_class(file: Path, text: str, name: str) -> type:
    """Run some text as the module of a file, and return one of its classes."""
    module = load_module(str(file.resolve()), text)
    classes = {key: value for key, value in vars(module).items() if isinstance(value, type)}
    if name not in classes:
        raise unknown("class", name, classes, str(file))
    return classes[name]


def as_model(value: Any) -> type[Model]:
    """Make a model's class of a `Model`, of a torch module's class, or of a scikit-learn estimator."""
    if isinstance(value, type) and issubclass(value, Model):
        return value if hasattr(value, "name") else type(value.__name__, (value,), {"name": value.__name__})
    if hasattr(value, "get_params"):
        return wrap_estimator(value)
    from torch.nn import Module

    from featurestore.training.networks import wrap_network

    if not issubclass(value, Module):
        raise FeaturestoreError(
            f"{value.__name__} is no model; make it a torch.nn.Module or a featurestore.plugin.Model."
        )
    return wrap_network(value)


def describe_code(source: ModelSource, model: Model) -> dict[str, Any]:
    """What a run records of the code that made it.

    Returns
    -------
    dict
        `code` and `helpers` are the text of a user's file, or the part of a script that defines the class, and that of
        the user's modules which it imports. `code_hash` covers the model's code, and this package's code for datasets,
        training and metrics. `libraries` gives versions. For a model in memory, `object` is the hash to find it by.
    """
    loop = [read_code(Path(__file__).with_name(part)) for part in ("runs.py", "networks.py")]
    declared = {library for kind in type(model).__mro__ for library in vars(kind).get("libraries", ())}
    versions = {library: metadata.version(library) for library in sorted({*CORE_LIBRARIES, *declared})}
    found: dict[str, Any] = {"code": None, "helpers": {}}
    if source.value is None:
        own = read_code(file := _source_file(source.name))
        digest, libraries = hash_values(sorted(own.files.values())), own.libraries
        if ":" in source.name:
            found = {"code": (text := file.read_text("utf-8-sig")), "helpers": helper_texts(file, text)}
    else:
        whole, found["object"] = Fingerprint(source.value), Fingerprint(source.value, contents=False).hash
        digest, libraries = whole.hash, whole.libraries
        if isinstance(source.value, type):
            _trained[found["object"]] = source.value
            if source.name != Estimator.name and (script := source_file(source.value)):
                text = class_source(script, source.value.__name__)
                found |= {"code": text, "helpers": helper_texts(script, text)}
    code_hash = hash_values(digest, [sorted(code.files.values()) for code in loop])
    return found | {"code_hash": code_hash, "libraries": libraries | versions}


def recorded_model(record: dict[str, Any], given: type | None = None) -> type[Model]:
    """The class of the model that a run's record describes.

    A user's code runs only from memory or from the user's own file, never from the run's copy of it. That is the file
    that it was trained from, or else one of the same name in the working folder, and it must be unchanged.
    """
    path, colon, name = record["model"].rpartition(":")
    if not colon:
        return Estimator if name == Estimator.name else find_model(name)
    if "object" in record:
        in_memory = [given] if given else [_trained.get(record["object"]), getattr(sys.modules["__main__"], name, None)]
        for kind in in_memory:
            if isinstance(kind, type) and Fingerprint(kind, contents=False).hash == record["object"]:
                return as_model(kind)
    for file in () if given and "object" in record else (Path(path), Path(Path(path).name)):
        if (text := _unchanged_text(file, name, record)) is not None:
            kind = load_class(file, text, name)
            if "object" not in record or Fingerprint(kind, contents=False).hash == record["object"]:
                return as_model(kind)
    if given or path == IN_MEMORY:
        raise FeaturestoreError(
            f"This run needs the class {name} as it was when trained; define it so again and give it as `model=`, "
            "or train again."
        )
    raise FeaturestoreError(
        f"{path}, or a module that it imports, has changed or gone since this run; "
        "restore it from the run's run.json, or train again."
    )


def helper_texts(file: Path, text: str) -> dict[str, str]:
    """The text of each of the user's modules that a file's text imports, by its path from the file's folder."""
    file = file.resolve()
    helpers = sorted(path for path in read_code(file, text=text).user_files if path != file)
    return {Path(os.path.relpath(path, file.parent)).as_posix(): path.read_text("utf-8-sig") for path in helpers}


def _unchanged_text(file: Path, name: str, record: dict[str, Any]) -> str | None:
    if not file.is_file():
        return None
    try:
        text = class_source(file, name) if "object" in record else file.read_text("utf-8-sig")
    except SyntaxError:
        return None
    helpers = record.get("helpers")  # Release 0.1.0 did not record them.
    same_helpers = helpers is None or sorted(helpers.values()) == sorted(helper_texts(file, text).values())
    return text if text == record["code"] and same_helpers else None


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
