"""One line that names the part at fault, in place of the tracebacks that a config's mistakes end in."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from medunet_monai.configs.call_stack import failed_in
from medunet_monai.errors import MedunetError, OptionError, first_line, shortage, underlying_error

# How MONAI words a config's mistakes, and what to say instead.
_MISTAKES = {
    r"Failed to instantiate component '(?!medunet_monai\.)(?:\w+\.)*(.+?)'": "{} cannot be built from the config: "
    "{cause}.",
    r"Failed to evaluate ConfigExpression:\s*+\"?+(?!.*\.run\(\))(.{1,120})": "The config's {} fails: {cause}.",
    r"Cannot locate class or function path: '(.+?)'": "The config names {}, which cannot be imported. Check its "
    "spelling, and that it is installed or lies in the working folder.",
    r"the referring item `(.+?)` is not defined": "The config refers to {}, which it does not define.",
    r"detected circular references '(.+?)'": "The config's {} refers to itself, by way of other items.",
}


def explain(error: BaseException) -> MedunetError | None:
    """Our own error behind one of MONAI's, or what a user can do about another. None for a fault of ours."""
    if ours := underlying_error(error) or shortage(error):
        return ours
    chain = [error]
    while chain[-1].__cause__ is not None:
        chain.append(chain[-1].__cause__)
    for link in reversed(chain):
        for pattern, text in _MISTAKES.items():
            if found := re.match(pattern, str(link)):
                return OptionError(text.format(found[1].rstrip('"'), cause=first_line(error)))
        name = re.match(r"Failed to instantiate component '(.+?)'", str(link))
        if name and isinstance(link.__cause__, ValueError | TypeError):  # one of ours, about its arguments
            return OptionError(f"{name[1]} cannot be built from the config: {first_line(link.__cause__)}.")
    return None


def is_news(record: logging.LogRecord) -> bool:
    """A filter for an Ignite engine's logger, which gives each error twice before the engine raises it."""
    return "terminating due to exception" not in str(record.msg)


@contextmanager
def plain_errors() -> Iterator[None]:
    """Raise our own error in place of the one that MONAI wraps around it."""
    try:
        yield
    except MedunetError:
        raise
    except Exception as error:
        if ours := explain(error):
            raise ours from (ours.__cause__ if ours is underlying_error(error) else error)
        raise


@contextmanager
def naming_failures(parts: Sequence[Any]) -> Iterator[None]:
    """If one of these parts raises, say which."""
    try:
        with plain_errors():
            yield
    except MedunetError:
        raise
    except Exception as error:
        for owner in failed_in(error):
            if any(owner is part for part in parts):
                raise OptionError(f"{type(owner).__name__} cannot work in this run: {first_line(error)}.") from error
        raise
