"""Running a user's Python file, so that the code which runs is the code which was hashed."""

import importlib
import sys
from contextlib import suppress
from importlib.util import cache_from_source
from itertools import accumulate
from pathlib import Path
from types import ModuleType

from featurestore.errors import FeaturestoreError, first_line
from featurestore.fingerprints import read_code
from featurestore.hashing import hash_values

# The digest of each helper module's file when a plug-in last imported it in this process.
_imported: dict[Path, str] = {}


def load_module(path: str, code: str) -> ModuleType:
    """Run a plug-in's text as a module.

    Like a script, it can import the modules beside it. Those that were edited since this process imported them are
    imported again.

    Parameters
    ----------
    path : str
        The file's absolute path.
    code : str
        Its text. It is compiled directly, because a bytecode cache could be a second out of date.
    """
    folder = str(Path(path).parent)
    sys.path[:] = [folder, *(entry for entry in sys.path if entry != folder)]
    forget_edited(Path(path), code)
    module = ModuleType(f"featurestore_plugin_{hash_values(path, code)}")
    module.__file__, sys.modules[module.__name__] = path, module
    try:
        exec(compile(code, path, "exec"), vars(module))
    except Exception as error:
        raise FeaturestoreError(
            f"The plug-in {path} failed with {type(error).__name__}: {first_line(error)}"
        ) from error
    return module


def forget_edited(path: Path, code: str | None = None) -> None:
    """If any of the user's modules behind a file has changed, make the next import read them all again."""
    importlib.invalidate_caches()
    found = read_code(path, text=code)
    digests = {file: found.files[file] for file in found.user_files if code is None or file != path.resolve()}
    # A module of the same name from another plug-in's folder would be taken for this one.
    rivals = {file for file in _imported if file not in digests and _stem(file) in map(_stem, digests)}
    if not rivals and digests.items() <= _imported.items():
        return
    names = {file.name for file in digests}
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        reloadable = isinstance(file, str) and Path(file).name in names and name != "__main__"
        if reloadable and Path(str(file)).resolve() in {*digests, *rivals} and "featurestore_plugin_" not in name:
            # A parent package would otherwise go on offering the old module as its attribute.
            for package in accumulate(name.split("."), "{}.{}".format):
                sys.modules.pop(package, None)
    for file in digests:
        with suppress(OSError):
            Path(cache_from_source(str(file))).unlink()
    for file in rivals:
        del _imported[file]
    _imported.update(digests)


def _stem(file: Path) -> str:
    return file.parent.name if file.stem == "__init__" else file.stem
