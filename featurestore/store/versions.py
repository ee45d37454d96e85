"""A store's datasets, versions and tags."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from featurestore import disk
from featurestore.errors import FeaturestoreError, unknown
from featurestore.formats import FORMAT, require_format
from featurestore.locations import Location, store_folder
from featurestore.store.manifest import Manifest

NAME = re.compile(r"[\w^][\w.,^=+-]{0,79}")
MARKER = "featurestore.json"


@dataclass(frozen=True)
class Store:
    root: Path

    @classmethod
    def open(cls, location: Location = None) -> "Store":
        """The store at `location`, which need not exist yet. Nothing is written."""
        root = store_folder(location)
        if root.is_file():
            raise FeaturestoreError(f"The store {root} is a file; give --store a folder.")
        if (root / MARKER).exists():
            require_format(json.loads((root / MARKER).read_text())["format"], f"The store {root}")
        return cls(root)

    def create(self) -> None:
        if not (self.root / MARKER).exists():
            disk.write(self.root / MARKER, json.dumps({"format": FORMAT}).encode())

    def folder(self, name: str) -> Path:
        return self.root / "datasets" / checked("dataset", name)

    def names(self) -> list[str]:
        return sorted(path.name for path in (self.root / "datasets").glob("*") if self.versions(path.name))

    def versions(self, name: str) -> list[int]:
        folder = self.root / "datasets" / name / "versions"
        return sorted(int(path.stem) for path in folder.glob("[0-9]*.json"))

    def manifest_path(self, name: str, version: int) -> Path:
        return self.folder(name) / "versions" / f"{version:06}.json"

    def manifest(self, name: str, version: int) -> Manifest:
        path = self.manifest_path(name, version)
        try:
            return Manifest.from_json(path.read_text())
        except (ValueError, KeyError, TypeError) as error:
            raise FeaturestoreError(f"The manifest {path} is damaged; restore it from a copy, or delete it.") from error

    def head(self, name: str) -> Manifest | None:
        versions = self.versions(checked("dataset", name))
        return self.manifest(name, versions[-1]) if versions else None

    def resolve(self, ref: str | None = None) -> Manifest:
        """The version that `NAME`, `NAME@3` or `NAME@TAG` means. With no name, the store's only dataset."""
        name, _, at = (ref or "").partition("@")
        name, at = self.dataset(name), "" if at == "latest" else at
        versions = self.versions(name)
        if at and not at.isdecimal():
            tags = self.tags(name)
            if at not in tags:
                raise unknown("tag", at, tags, name)
            at = str(tags[at])
        if at and int(at) not in versions:
            raise FeaturestoreError(f"{name} has no version {at}; `featurestore log {name}` lists those that it has.")
        return self.manifest(name, int(at) if at else versions[-1])

    def dataset(self, name: str | None) -> str:
        """`name` if the store has it, or the only dataset if no name is given."""
        if name and NAME.fullmatch(name) and self.versions(name):
            return name
        names = self.names()
        if not names:
            raise FeaturestoreError(
                f"There is no dataset in {self.root}; run `featurestore build --universe demo`, or give --store."
            )
        if name:
            raise unknown("dataset", name, names)
        if len(names) > 1:
            raise FeaturestoreError(f"The store holds several datasets; name one of {', '.join(names)}.")
        return names[0]

    def commit(self, manifest: Manifest) -> None:
        """Publish a version whose parts are already durable. Of two writers with one parent, one wins."""
        try:
            disk.write(self.manifest_path(manifest.name, manifest.version), manifest.to_json().encode(), exclusive=True)
        except FileExistsError:
            raise FeaturestoreError(f"Another build wrote {manifest.ref} first; run this one again.") from None

    def tags(self, name: str) -> dict[str, int]:
        return {path.name: int(path.read_text()) for path in sorted((self.folder(name) / "tags").glob("[!.]*"))}

    def tag(self, name: str, version: int, tag: str) -> None:
        """Name a version for good. A tag never moves, because experiments cite it."""
        if checked("tag", tag).isdecimal() or tag == "latest":
            raise FeaturestoreError(
                f"The tag {tag!r} would read as a version number or the newest one; choose another."
            )
        try:
            disk.write(self.folder(name) / "tags" / tag, str(version).encode(), exclusive=True)
        except FileExistsError:
            if (taken := self.tags(name)[tag]) != version:
                raise FeaturestoreError(
                    f"{name}@{tag} is already version {taken}; choose another tag, or --delete this one first."
                ) from None

    def untag(self, name: str, tag: str) -> None:
        if tag not in (tags := self.tags(name)):
            raise unknown("tag", tag, tags, name)
        (self.folder(name) / "tags" / tag).unlink()


def checked(kind: str, name: str) -> str:
    """Names become file names, so they hold nothing that a path gives meaning to."""
    if not NAME.fullmatch(name):
        raise FeaturestoreError(f"{name!r} cannot name a {kind}; use up to 80 letters, digits and _ . , - characters.")
    return name
