"""The format version that stores, caches and exports carry."""

from featurestore.errors import FeaturestoreError

FORMAT = 1


def require_format(found: int, what: str) -> None:
    if found > FORMAT:
        raise FeaturestoreError(
            f"{what} has format {found}, and this featurestore reads up to {FORMAT}; "
            "upgrade it from where you installed it."
        )
