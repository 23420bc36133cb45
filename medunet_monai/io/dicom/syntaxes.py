"""The transfer syntaxes whose pixels can be read."""

from pydicom import uid

PLAIN_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
)
# Each compression, and imagecodecs' name for it.
CODECS: dict[str, str] = {
    uid.JPEGLosslessSV1: "jpeg",
    uid.JPEGLossless: "jpeg",
    uid.JPEGLSLossless: "jpegls",
    uid.JPEG2000Lossless: "jpeg2k",
    uid.HTJ2KLossless: "jpeg2k",
    uid.HTJ2KLosslessRPCL: "jpeg2k",
    uid.RLELossless: "dicomrle",
    uid.JPEGLSNearLossless: "jpegls",
    uid.JPEG2000: "jpeg2k",
    uid.HTJ2K: "jpeg2k",
    uid.JPEGExtended12Bit: "jpeg",
    uid.JPEGBaseline8Bit: "jpeg",
}
# In the order that a receiver should prefer them: the lossy ones last.
TRANSFER_SYNTAXES = (*PLAIN_SYNTAXES, *map(uid.UID, CODECS))
