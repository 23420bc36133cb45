"""TLS for both directions. Certificates are always verified where there is an authority to verify them with."""

import ssl
from typing import Any

from medunet_monai.errors import OptionError
from medunet_monai.service.options import NodeOptions


class _ServerContext(ssl.SSLContext):
    def wrap_socket(self, *arguments: Any, **options: Any) -> ssl.SSLSocket:
        """pynetdicom shakes hands in its one accepting thread, where a silent peer would keep all others out."""
        options["do_handshake_on_connect"] = False
        return super().wrap_socket(*arguments, **options)


def receiving_context(options: NodeOptions) -> ssl.SSLContext | None:
    if not options.uses_tls("receive"):
        return None
    context = _ServerContext(ssl.PROTOCOL_TLS_SERVER)
    if options.tls_ca:
        context.verify_mode = ssl.CERT_REQUIRED
    return _with_certificates(context, options)


def sending_context(options: NodeOptions) -> ssl.SSLContext | None:
    if not options.uses_tls("send"):
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if not options.tls_ca:
        context.load_default_certs()
    return _with_certificates(context, options)


def _with_certificates(context: ssl.SSLContext, options: NodeOptions) -> ssl.SSLContext:
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    try:
        if options.tls_cert:
            context.load_cert_chain(options.tls_cert, options.tls_key, password="")  # a service has nobody to ask
        if options.tls_ca:
            context.load_verify_locations(options.tls_ca)
    except OSError as error:
        files = ", ".join(str(path) for path in (options.tls_cert, options.tls_key, options.tls_ca) if path)
        raise OptionError(f"{files}: unfit for TLS ({error.strerror}). Give PEM files with no passphrase.") from error
    return context
