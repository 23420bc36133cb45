"""Talking to a Hugging Face Hub. A version is a tag, and the latest is the main branch."""

import os
import re
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from threading import Thread
from types import ModuleType
from typing import Any, Self, TypeVar

from medunet_monai import __version__
from medunet_monai.errors import BundleError, MedunetError, OptionError, import_extra

SCHEME = "hf://"
LATEST = "latest_version"  # the tag that `monai.bundle download` looks for
ANSWER_SECONDS = 20
_SLOWEST_BYTES_PER_SECOND = 20_000
_NAME = r"[A-Za-z0-9_](?:[A-Za-z0-9_.-]{0,94}[A-Za-z0-9_])?"
Answer = TypeVar("Answer")


class HubError(BundleError):
    """The hub refused, or a transfer failed."""


class HubUnavailableError(HubError):
    """The hub gave no answer for now, so a cached copy will do."""


@dataclass(frozen=True)
class Address:
    repo: str
    version: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(rf"(?:{SCHEME})?({_NAME}/{_NAME})(?:@({_NAME}))?", text)
        if not found or ".." in text or "--" in found[1]:
            raise OptionError(f"{text!r} is not {SCHEME}owner/name or {SCHEME}owner/name@version.")
        return cls(found[1], None if found[2] in ("main", "latest", LATEST) else found[2])

    def __str__(self) -> str:
        return SCHEME + self.repo + (f"@{self.version}" if self.version else "")


def client(part: str = "") -> ModuleType:
    """The hub's own client, or one of its modules."""
    library = import_extra("huggingface_hub", extra="hub")
    return import_extra(f"huggingface_hub.{part}", extra="hub") if part else library


def ask(address: Address, question: Callable[[Any], Answer], *, size: int = 0) -> Answer:
    """Call `question` with an `HfApi`, to move about `size` bytes. Whatever goes wrong becomes one line.

    Most of the client's calls take no timeout and would wait for ever, so they run in a thread that can be left behind.
    """
    api = client().HfApi(
        endpoint=os.environ.get("HF_ENDPOINT", "").rstrip("/") or None,
        headers={"user-agent": f"medunet_monai/{__version__}"},  # the client's own describes this computer
    )
    answer: Future[Answer] = Future()

    def call() -> None:
        try:
            answer.set_result(question(api))
        except BaseException as error:
            answer.set_exception(error)

    seconds, thread = ANSWER_SECONDS + size / _SLOWEST_BYTES_PER_SECOND, Thread(target=call, daemon=True)
    with client("utils").disable_progress_bars():
        thread.start()
        thread.join(seconds)
    if not answer.done():
        raise HubUnavailableError(f"{address}: the hub did not answer within {seconds:.0f} s. Try again.")
    try:
        return answer.result()
    except MedunetError:
        raise
    except Exception as error:  # the client, its HTTP library and its storage backends share no error type
        raise _explained(error, address) from error


def _explained(error: BaseException, address: Address) -> HubError:
    while error.__cause__ is not None and not hasattr(error, "response"):
        error = error.__cause__
    response = getattr(error, "response", None)
    if response is None:
        reason = ascii(str(error)[:160] or type(error).__name__)
        return HubUnavailableError(f"{address}: the hub is out of reach, or the transfer broke ({reason}). Try again.")
    status = response.status_code
    if status == 429:
        wait = response.headers.get("Retry-After", "")
        when = f"in {wait} s" if wait.isdigit() else "in a few minutes"
        return HubUnavailableError(f"{address}: the hub's rate limit is reached. Try again {when}.")
    if status >= 500:
        return HubUnavailableError(f"{address}: the hub failed (HTTP {status}). Try again later.")
    if isinstance(error, client("errors").RevisionNotFoundError):
        return HubError(f"{address}: there is no such version. Leave out the @ part for the latest.")
    if status in (401, 403, 404):
        return HubError(
            f"{address}: the hub refused (HTTP {status}). Check the name, and run `hf auth login` with a token "
            "that has rights to it."
        )
    return HubError(f"{address}: the hub refused (HTTP {status}: {getattr(error, 'server_message', None)!a}).")
