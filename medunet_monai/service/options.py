"""What a node is told, checked before anything listens."""

import re
import socket
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from medunet_monai.errors import OptionError

MEGABYTE = 2**20


def _ae_title(text: str) -> str:
    if not re.fullmatch(r"[ -\[\]-~]{1,16}", title := text.strip()):
        raise ValueError("an AE title has 1 to 16 ASCII characters, and no backslash")
    return title


@dataclass(frozen=True)
class Peer:
    ae_title: str
    host: str
    port: int

    @classmethod
    def parse(cls, text: object) -> Self:
        found = re.fullmatch(r"(.+)@(?:\[([\w:.%]+)\]|([\w.-]+)):(\d{1,5})", str(text))
        if not found or not 0 < int(found[4]) < 2**16:
            raise ValueError("give AET@HOST:PORT, as in ORTHANC@127.0.0.1:4242")
        return cls(_ae_title(found[1]), found[2] or found[3], int(found[4]))

    def __str__(self) -> str:
        return f"{self.ae_title}@{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"


AeTitle = Annotated[str, AfterValidator(_ae_title)]


class NodeOptions(BaseModel):
    """docs/node.md describes each."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    host: str = Field(default="127.0.0.1", min_length=1)
    port: int = Field(default=11112, ge=0, lt=2**16)
    ae_title: AeTitle = "MEDUNET"
    allow: tuple[AeTitle, ...] = ()
    send: Annotated[Peer, BeforeValidator(Peer.parse)] | None = None
    watch: Path | None = None

    dicom_seg: bool = False
    rtstruct: bool = False
    series: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    quiet_seconds: float = Field(default=30, gt=0)
    late_minutes: float = Field(default=60, ge=0)
    keep_images: bool = False

    max_image_mb: float = Field(default=512, gt=0)
    max_series: int = Field(default=200, gt=0)
    min_free_mb: float = Field(default=256, ge=0)

    tls_cert: Path | None = None
    tls_key: Path | None = None
    tls_ca: Path | None = None
    tls: Literal["both", "receive", "send"] | None = None

    @classmethod
    def checked(cls, **options: Any) -> Self:
        try:
            return cls(**options)
        except ValidationError as error:
            problem = error.errors()[0]
            reason = problem["msg"].removeprefix("Value error, ").rstrip(".")
            raise OptionError(f"--{problem['loc'][0]} {problem['input']!r}: {reason}.") from None

    @model_validator(mode="after")
    def _is_safe(self) -> Self:
        if not self.allow and not _is_loopback(self.host):
            raise OptionError(
                f"Other computers can reach {self.host}. Name the calling AE titles that may send, with --allow AET."
            )
        if self.uses_tls("receive") and not self.tls_cert:
            raise OptionError("To receive by TLS, give --tls_cert. To use it only for sending, add --tls send.")
        if self.watch and not self.watch.is_dir():
            raise OptionError(f"--watch {self.watch}: there is no such folder.")
        return self

    def uses_tls(self, direction: Literal["receive", "send"]) -> bool:
        if self.tls is None:
            return bool(self.tls_cert or self.tls_key or self.tls_ca)
        return self.tls in ("both", direction)


def _is_loopback(host: str) -> bool:
    try:
        return all(ip_address(found[4][0]).is_loopback for found in socket.getaddrinfo(host, None))
    except (OSError, ValueError) as error:
        raise OptionError(f"--host {host!r} is no address, and no name that this computer knows.") from error
