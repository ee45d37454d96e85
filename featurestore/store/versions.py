"""A store's datasets, versions and tags."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from featurestore.errors import FeaturestoreError, extra, unknown
from featurestore.formats import STORE_FORMAT, require_format
from featurestore.locations import Location, cache_folder, store_root
from featurestore.store.backend import Backend
from featurestore.store.folder import Folder
from featurestore.store.manifest import Manifest

NAME = re.compile(r"[\w^][\w.,^=+-]{0,79}")
VERSION_FILE = re.compile(r"/(\d+)\.json(?=/)")
MARKER = "featurestore.json"


class CommitConflict(FeaturestoreError):
    """Another build committed that version first."""


@dataclass(frozen=True)
class Store:
    """A store's datasets, versions and tags. `cache` is the folder that goes with it, for replies and scratch files."""

    files: Backend
    cache: Path

    @classmethod
    def open(cls, location: Location = None, cache: Location = None) -> "Store":
        """Open a store, which need not exist yet. Nothing is written.

        Parameters
        ----------
        location : str or Path, optional
            A folder or `s3://bucket/prefix`. By default `FEATURESTORE_STORE`, or else `data/store`.
        cache : str or Path, optional
            The cache folder. By default `FEATURESTORE_CACHE`, or else `data/cache`.
        """
        store = cls(_backend(store_root(location), cache), cache_folder(cache))
        store.format()
        return store

    def format(self) -> int | None:
        """The store's format version, or None if there is no store yet. A newer format is refused."""
        if (marker := self.files.read(MARKER)) is None:
            return None
        try:
            found = json.loads(marker)["format"]
            require_format(found, f"The store {self.root}", STORE_FORMAT)
        except ValueError, KeyError, TypeError:
            raise FeaturestoreError(
                f"The store's marker {self.files.address(MARKER)} is damaged; delete it. It holds only the format "
                "version, and the next new version writes it again."
            ) from None
        return int(found)

    @property
    def root(self) -> Path | str:
        return self.files.root

    def exists(self) -> bool:
        """Whether anything has been built here."""
        return self.files.stat(MARKER) is not None or bool(self.names())

    def create(self) -> None:
        """Mark the place as a store, unless it is marked already."""
        if self.files.stat(MARKER) is None:
            self._write_marker()

    def _write_marker(self) -> None:
        self.files.write(MARKER, json.dumps({"format": STORE_FORMAT}).encode())

    def folder(self, name: str) -> str:
        """The key of the folder that holds a dataset's manifests and tags."""
        return f"datasets/{checked('dataset', name)}"

    def names(self) -> list[str]:
        """The names of the datasets that have a version, sorted."""
        return sorted(name for name in self.files.names("datasets") if self.versions(name))

    def versions(self, name: str) -> list[int]:
        """A dataset's version numbers, oldest first; empty if there is no such dataset."""
        return self.numbers(self.files.names(f"{self.folder(name)}/versions")) if NAME.fullmatch(name) else []

    @staticmethod
    def numbers(files: Iterable[str]) -> list[int]:
        """The version numbers that some file names stand for, sorted. Other files are ignored."""
        return sorted(map(int, VERSION_FILE.findall("/".join(["", *files, ""]))))

    def manifest_key(self, name: str, version: int) -> str:
        """The key of one version's manifest."""
        return f"{self.folder(name)}/versions/{version:06}.json"

    def manifest(self, name: str, version: int) -> Manifest:
        """Read one version's manifest."""
        key = self.manifest_key(name, version)
        if (data := self.files.read(key)) is None:
            raise FeaturestoreError(
                f"{name} has no version {version}; `featurestore log {name}` lists those that it has."
            )
        try:
            return Manifest.from_json(data.decode())
        except (ValueError, KeyError, TypeError) as error:
            raise FeaturestoreError(
                f"The manifest {self.files.address(key)} is damaged; restore it from a copy, or delete it."
            ) from error

    def head(self, name: str) -> Manifest | None:
        """A dataset's newest manifest, or None if it has none."""
        versions = self.versions(checked("dataset", name))
        return self.manifest(name, versions[-1]) if versions else None

    def resolve(self, ref: str | None = None) -> Manifest:
        """The version that `NAME`, `NAME@3` or `NAME@TAG` means. With no name, the store's only dataset."""
        return self.manifest(*self.locate(ref))

    def locate(self, ref: str | None = None) -> tuple[str, int]:
        """The dataset and version number that `resolve` would open. No manifest is read."""
        name, _, at = (ref or "").partition("@")
        (name, versions), at = self.history(name), "" if at == "latest" else at
        if at and not at.isdecimal():
            tags = self.tags(name)
            if at not in tags:
                raise unknown("tag", at, tags, name)
            at = str(tags[at])
        return name, int(at) if at else versions[-1]

    def dataset(self, name: str | None) -> str:
        """`name` if the store has it, or the only dataset if no name is given."""
        return self.history(name)[0]

    def history(self, name: str | None) -> tuple[str, list[int]]:
        """The name and version numbers of the dataset `name`, or of the only dataset if no name is given."""
        if name and (versions := self.versions(name)):
            return name, versions
        names = self.names()
        if not names:
            raise FeaturestoreError(
                f"There is no dataset in {self.root}; run `featurestore build --universe demo`, or give --store."
            )
        if name:
            raise unknown("dataset", name, names)
        if len(names) > 1:
            raise FeaturestoreError(f"The store holds several datasets; name one of {', '.join(names)}.")
        return names[0], self.versions(names[0])

    def former_names(self, name: str) -> list[str]:
        """The names that a dataset had before it was renamed, oldest first."""
        return list(json.loads(self.files.read(f"{self.folder(name)}/former") or b"[]"))

    def recorded_version(self, ref: str, content: str) -> Manifest | None:
        """Find the version that a run recorded as `NAME@3` with its content hash, even if it has been renamed since."""
        name, _, number = ref.partition("@")

        def held_by(dataset: str) -> Manifest | None:
            found = self.manifest(dataset, int(number)) if int(number) in self.versions(dataset) else None
            return found if found and found.content() == content else None

        if found := held_by(name):
            return found
        return next(filter(None, (held_by(other) for other in self.names() if name in self.former_names(other))), None)

    def commit(self, manifest: Manifest) -> None:
        """Publish a version whose parts are already durable. Of two writers with one parent, one wins.

        A store of an older format is marked with the present one first, so that an older release refuses the store
        and never misreads the new version.
        """
        if self.format() != STORE_FORMAT:
            self._write_marker()
        try:
            self.files.write(
                self.manifest_key(manifest.name, manifest.version), manifest.to_json().encode(), exclusive=True
            )
        except FileExistsError:
            raise CommitConflict(f"Another build wrote {manifest.ref} first; run this one again.") from None

    def tags(self, name: str) -> dict[str, int]:
        """A dataset's tags, each with its version number."""
        folder = f"{self.folder(name)}/tags"
        tags = sorted(filter(NAME.fullmatch, self.files.names(folder)))
        held = self.files.map(self.files.read, [f"{folder}/{tag}" for tag in tags])
        found = {tag: version for tag, version in zip(tags, held, strict=True) if version is not None}
        for tag, version in found.items():
            if not version.strip().isdigit():
                raise FeaturestoreError(
                    f"The tag {self.files.address(f'{folder}/{tag}')} is damaged; delete it, and tag the version again."
                )
        return {tag: int(version) for tag, version in found.items()}

    def tag(self, name: str, version: int, tag: str) -> None:
        """Name a version for good. A tag never moves, because experiments cite it."""
        if checked("tag", tag).isdecimal() or tag == "latest":
            raise FeaturestoreError(
                f"The tag {tag!r} would read as a version number or the newest one; choose another."
            )
        try:
            self.files.write(f"{self.folder(name)}/tags/{tag}", str(version).encode(), exclusive=True)
        except FileExistsError:
            if (taken := self.tags(name)[tag]) != version:
                raise FeaturestoreError(
                    f"{name}@{tag} is already version {taken}; choose another tag, or --delete this one first."
                ) from None

    def untag(self, name: str, tag: str) -> None:
        """Remove one of a dataset's tags."""
        if tag not in (tags := self.tags(name)):
            raise unknown("tag", tag, tags, name)
        self.files.delete([f"{self.folder(name)}/tags/{tag}"])


def _backend(root: Path | str, cache: Location) -> Backend:
    if isinstance(root, Path):
        if root.is_file():
            raise FeaturestoreError(f"The store {root} is a file; give --store a folder.")
        return Folder(root)
    if not root.startswith("s3:"):
        raise FeaturestoreError(
            f"A store cannot be at {root.partition(':')[0]}://; give a folder or s3://bucket/prefix."
        )
    with extra("A store on S3", "obstore"):
        from featurestore.store.s3.bucket import Bucket
    return Bucket(root, cache_folder(cache))


def checked(kind: str, name: str) -> str:
    """Return a dataset's or tag's name if it is safe to use as a file name, and refuse it otherwise."""
    if not NAME.fullmatch(name):
        raise FeaturestoreError(f"{name!r} cannot name a {kind}; use up to 80 letters, digits and _ . , - characters.")
    return name
