"""Formats an exception as one line, with its location in the user's code."""

import inspect
import traceback

from urlb.agents.interface import ContractError
from urlb.benchmark.storage.sources import is_user_file
from urlb.benchmark.training.failures import DivergenceError


def format_user_error(error: BaseException) -> str:
    locations = [
        (frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)
    ]
    message = str(error).strip().partition("\n")[0]
    if isinstance(error, SyntaxError) and error.filename:
        locations.append((error.filename, error.lineno))
        message = error.msg
    elif isinstance(error, ContractError | DivergenceError) and (
        method := getattr(error, "method", None)
    ):
        code = inspect.unwrap(method).__code__
        locations.append((code.co_filename, code.co_firstlineno))
    user_locations = [f"{file}:{line}: " for file, line in locations if is_user_file(file)]
    return f"{user_locations[-1] if user_locations else ''}{type(error).__name__}: {message}"
