"""API keys. A recipe holds only the name of the environment variable that holds a key."""

import os
import re

from featurestore.errors import FeaturestoreError

_WORD = r"(?:[A-Z]{1,15}\d{0,3}|[A-Z\d]{1,6})"
_USUAL_NAME = re.compile(rf"_?{_WORD}(?:_+{_WORD}){{0,7}}|(?:[a-z]{{1,15}}_){{1,4}}(?:key|token)", re.ASCII)


def check_key_variable(name: object) -> None:
    """Refuse a value that may be a key, and not the name of the variable that holds one.

    Many keys are valid identifiers, so spelling alone cannot tell. A name is accepted if the variable is set. A replay
    needs no key, so an unset name is accepted if it reads as one, like ``GROQ_API_KEY``, and is not a key in use.

    Parameters
    ----------
    name : object
        What was given as ``llm_key_env``. None and the empty string mean that no variable is named.

    Raises
    ------
    FeaturestoreError
        The message never repeats the value.
    """
    if name is None or name == "":
        return
    if isinstance(name, str) and name.isidentifier():
        is_a_key = any(value.strip() == name and _holds_a_key(variable) for variable, value in os.environ.items())
        if name in os.environ or (_USUAL_NAME.fullmatch(name) and not is_a_key):
            return
    raise FeaturestoreError(
        "--llm-key-env takes the name of an environment variable, never the key itself; "
        "export the key, and give the variable's name with no $, as in --llm-key-env GROQ_API_KEY."
    )


def _holds_a_key(variable: str) -> bool:
    return variable.upper().endswith(("KEY", "TOKEN", "SECRET"))
