"""The one root exception, and the wording for names that do not exist."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class FeaturestoreError(Exception):
    """A problem that the user can cure; the message names the cause and the cure.

    Examples
    --------
    >>> str(FeaturestoreError("The window must be positive; got 0."))
    'The window must be positive; got 0.'
    """


def unknown(kind: str, name: object, valid: Iterable[str], where: str = "") -> FeaturestoreError:
    """Make the error for a name that does not exist. It suggests the nearest valid name.

    Parameters
    ----------
    kind : str
        What the name was meant to be, such as "column".
    name : object
        The name that was given.
    valid : iterable of str
        The names that exist.
    where : str
        Where it was looked for, such as "[charts]".

    Returns
    -------
    FeaturestoreError
        The error, for the caller to raise.

    Examples
    --------
    >>> print(unknown("style", "candle", ["candles", "line"]))
    Unknown style 'candle'; did you mean 'candles'?
    """
    names = {choice.lower(): choice for choice in valid}
    nearest = get_close_matches(str(name).lower(), names, n=1, cutoff=0.5)
    if nearest:
        cure = f"did you mean {names[nearest[0]]!r}?"
    else:
        cure = f"choose from {some(names.values(), 12)}." if names else "there are none yet."
    return FeaturestoreError(f"Unknown {kind} {name!r}{where and ' in ' + where}; {cure}")


def some(names: Iterable[str], most: int = 5) -> str:
    """List the first few names for a message, and count the rest.

    Parameters
    ----------
    names : iterable of str
        The names.
    most : int
        How many to show.

    Returns
    -------
    str

    Examples
    --------
    >>> some(["KO", "BA", "GE"], most=2)
    'KO, BA and 1 more'
    """
    listed = list(names)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def first_line(error: BaseException) -> str:
    """Shorten a library's error, so that it fits in one of ours.

    Parameters
    ----------
    error : BaseException
        The error that was caught.

    Returns
    -------
    str
        Its first line, cut to 300 characters, or its class's name if it has no message.

    Examples
    --------
    >>> first_line(TimeoutError())
    'TimeoutError'
    """
    return (str(error).strip() or type(error).__name__).splitlines()[0][:300]


def damaged_part(path: str, problem: str) -> FeaturestoreError:
    return FeaturestoreError(f"The part {path} is {problem}; run `featurestore check files` for the cure.")


@contextmanager
def extra(what: str, package: str) -> Iterator[None]:
    """Around the imports of an optional package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise FeaturestoreError(f"{what} needs {error.name}; run `pip install {package}`.") from None
