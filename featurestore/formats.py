"""The format versions of what this package writes. Every older format stays readable; a newer one is refused."""

from featurestore.errors import FeaturestoreError

FORMAT = 1
"""The format of caches, runs, bundles and exports."""

STORE_FORMAT = 2
"""The format of a store and of its manifests."""


def require_format(found: int, what: str, newest: int = FORMAT) -> None:
    """Refuse a file that a later release wrote.

    Parameters
    ----------
    found : int
        The format version in the file.
    what : str
        How the error names the file, such as "The store data/store".
    newest : int
        The newest format of that kind of file that this release reads.
    """
    if found > newest:
        raise FeaturestoreError(
            f"{what} has format {found}, and this featurestore reads up to {newest}; "
            "upgrade it from where you installed it."
        )
