"""Errors that the user's input causes, rather than a bug."""

import difflib
import importlib.metadata
from collections.abc import Iterable


class InputError(ValueError):
    """Invalid input. The message names the cause, and is shown without a traceback."""


class CorruptFileError(InputError):
    """A stored file that has changed since it was written."""

    def __init__(self, path: object, problem: str, hint: str = "") -> None:
        super().__init__(f"{path} is {problem}. {hint}".strip())
        self.path, self.problem = path, problem


def make_unknown_name_error(
    kind: str, name: str, valid: Iterable[str], listed: bool = True
) -> InputError:
    """Returns an error that suggests the closest valid name and, if `listed`, lists them all."""
    names = list(valid)
    if not names:
        return InputError(f"Unknown {kind} {name!r}: there are none to choose from.")
    matches = difflib.get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    suggestion = f" Did you mean {matches[0]!r}?" if matches else ""
    choices = f" Choose from: {', '.join(names)}." if listed else ""
    return InputError(f"Unknown {kind} {name!r}.{suggestion}{choices}")


def require_extra(option: str, extra: str, package: str) -> None:
    try:
        importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        raise InputError(
            f'{option} needs the {extra} extra, as in pip install ".[{extra}]".'
        ) from None
