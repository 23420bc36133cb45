"""The command that runs the DICOM node."""

import logging
import signal
import sys
import time
from typing import Any

from medunet_monai.cli.options import BUNDLE_HELP, add_command, add_config_options, add_option
from medunet_monai.errors import import_extra
from medunet_monai.startup import import_monai_for_command


def _serve(output_dir: str, **options: Any) -> None:
    from medunet_monai.service.options import NodeOptions

    settings = {name: options.pop(name) for name in NodeOptions.model_fields if name in options}
    NodeOptions.checked(**settings)  # before the seconds that loading takes
    _log_only_our_own()
    signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda received, _: _note(received, signals))
    import_extra("pynetdicom", extra="node")
    import_monai_for_command()
    from medunet_monai.inference.segmenter import Segmenter
    from medunet_monai.service.node import Node

    with Node(Segmenter(**options), output_dir, **settings):
        while not signals:
            time.sleep(0.1)


def _note(number: int, signals: list[int]) -> None:
    """The first signal lets the work in hand end. A second one ends the process at once, which loses nothing."""
    signals.append(number)
    signal.signal(number, signal.SIG_DFL)


def _log_only_our_own() -> None:
    """pydicom and pynetdicom quote header values, patients' names among them, in their logs and warnings."""
    handler = logging.StreamHandler(sys.stdout)
    handler.addFilter(logging.Filter("medunet_monai"))
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", handlers=[handler], force=True)
    logging.captureWarnings(True)


def add_commands(commands: Any) -> None:
    parser = add_command(
        commands, _serve, "run a DICOM node that segments what it is sent", output_dir="for the results"
    )

    def option(name: str, help: str, metavar: str | None = None, **settings: Any) -> None:
        add_option(parser, name, help, **settings, **({"metavar": metavar} if metavar else {}))

    option("port", "default: 11112", "N", type=int)
    option("host", "the address to listen on (default: 127.0.0.1); any other needs --allow", "H")
    option("ae_title", "the node's own (default: MEDUNET)", "AET")
    option("allow", "the calling AE titles that may send", "AET", nargs="+", action="extend")
    option("send", "the archive that gets the results", "AET@HOST:PORT")
    option("watch", "also segment what appears in this folder", "DIR")
    option("quiet_seconds", "segment a series once nothing of it has come for this long (default: 30)", "S", type=float)
    option("rtstruct", "write and send RTSTRUCT in place of SEG", action="store_true")
    option("dicom_seg", "with --rtstruct: SEG too", action="store_true")
    option("series", "only those with this number or text; repeatable", "TEXT", action="append")
    option("columns", "DICOM tags to add to the table", "TAG", nargs="+", action="extend")
    option("keep_images", "keep the received images, in OUTPUT_DIR/received", action="store_true")
    option("late_minutes", "how long pixels are held in case more of a series comes (default: 60)", "M", type=float)
    option("max_image_mb", "refuse larger objects (default: 512)", "MB", type=float)
    option("max_series", "refuse new series while this many are waiting (default: 200)", "N", type=int)
    option("min_free_mb", "refuse images while less disk space is free (default: 256)", "MB", type=float)
    option("tls_cert", "the node's certificate, which turns TLS on", "PEM")
    option("tls_key", "its private key", "PEM")
    option("tls_ca", "the authority that signed the peers' certificates", "PEM")
    option("tls", "the direction that uses TLS (default: both)", choices=("both", "receive", "send"))
    option("bundle", BUNDLE_HELP)
    option("ensemble", "a further bundle to average with", "BUNDLE", action="append")
    option("tta", "average over zooms and allowed flips: slower", action="store_true")
    option("engine", "default: OpenVINO on a CPU", choices=("auto", "openvino", "torch"))
    add_config_options(parser)
