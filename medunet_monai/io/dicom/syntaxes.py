"""The transfer syntaxes whose pixels can be read."""

from pydicom import uid

PLAIN_SYNTAXES = (
    uid.ExplicitVRLittleEndian,
    uid.ImplicitVRLittleEndian,
    uid.ExplicitVRBigEndian,
    uid.DeflatedExplicitVRLittleEndian,
)
COMPRESSED_SYNTAXES = (
    uid.JPEGLosslessSV1,
    uid.JPEGLossless,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
    uid.RLELossless,
    uid.JPEGLSNearLossless,
    uid.JPEG2000,
    uid.JPEGExtended12Bit,
    uid.JPEGBaseline8Bit,
)
# In the order that a receiver should prefer them: the lossy ones last.
TRANSFER_SYNTAXES = (*PLAIN_SYNTAXES, *COMPRESSED_SYNTAXES)
