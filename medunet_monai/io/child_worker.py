"""The child process that runs ITK or imagecodecs. child_process.py starts it as a script, without the package.

Each request is a line of JSON, followed by any compressed bytes. Each reply is one too, followed by any voxels.
"""

import json
import os
import sys
from importlib import import_module
from typing import Any

# ITK's name for a stored number type, and the wrapped type that holds it.
_PIXEL_TYPES = {
    "unsigned_char": "UC",
    "char": "SS",
    "short": "SS",
    "unsigned_short": "US",
    "int": "SI",
    "unsigned_int": "UI",
    "float": "F",
}


def _import_itk() -> Any:
    import itkConfig

    itkConfig.DefaultFactoryLoading = False  # else every file format's module is loaded
    import itk
    from itk.support import helpers

    helpers._HAVE_TORCH = False  # else wrapping the first filter imports torch
    itk.NrrdImageIO.New()  # loads the libraries now, outside any file's time limit
    return itk


def _cap_memory(voxels: int) -> None:
    """A damaged stream can claim any size, whatever the header around it says."""
    if sys.platform == "linux":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        _, hard = resource.getrlimit(resource.RLIMIT_DATA)
        wanted = 2**31 + 32 * voxels
        resource.setrlimit(resource.RLIMIT_DATA, (wanted if hard < 0 else min(wanted, hard), hard))


def _decompress(imagecodecs: Any, request: dict[str, Any], content: bytes) -> tuple[dict[str, Any], Any]:
    import numpy as np

    shape, dtype = tuple(request["shape"]), np.dtype(request["dtype"])
    if request["codec"] == "dicomrle":
        values = np.frombuffer(imagecodecs.dicomrle_decode(content, dtype), dtype).reshape(shape)
    else:
        values = getattr(imagecodecs, f"{request['codec']}_decode")(content)
    if values.shape != shape or values.itemsize > dtype.itemsize:
        raise ValueError("not the expected size")
    return {"dtype": values.dtype.str}, np.ascontiguousarray(values)


def _read_file(itk: Any, request: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    image_io = getattr(itk, request["reader"]).New()
    image_io.SetFileName(request["path"])
    image_io.ReadImageInformation()
    axes = range(image_io.GetNumberOfDimensions())
    reply = {
        "size": [image_io.GetDimensions(axis) for axis in axes],
        "components": image_io.GetNumberOfComponents(),
        "bytes": image_io.GetImageSizeInBytes(),
        "kind": image_io.GetPixelTypeAsString(image_io.GetPixelType()),
        "spacing": [image_io.GetSpacing(axis) for axis in axes],
        "origin": [image_io.GetOrigin(axis) for axis in axes],
        "directions": [list(image_io.GetDirection(axis)) for axis in axes],
    }
    if not request["voxels"]:
        return reply, None
    if image_io.GetImageSizeInComponents() != request["voxels"]:
        raise ValueError("not the expected size")
    pixel = _PIXEL_TYPES.get(image_io.GetComponentTypeAsString(image_io.GetComponentType()), "D")
    if reply["components"] == 1:
        image_type = itk.Image[getattr(itk, pixel), len(axes)]
    else:
        image_type = itk.VectorImage[getattr(itk, "D" if pixel in ("SI", "UI") else pixel), len(axes)]
    reader = itk.ImageFileReader[image_type].New()
    reader.SetImageIO(image_io)
    reader.SetFileName(request["path"])
    reader.Update()
    voxels = itk.array_view_from_image(reader.GetOutput())
    return {**reply, "dtype": voxels.dtype.str}, voxels


def main() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # some of ITK's readers print to stdout

    def send(reply: dict[str, Any], voxels: Any = None) -> None:
        replies.write(json.dumps(reply).encode() + b"\n")
        if voxels is not None:
            replies.write(voxels.data)
        replies.flush()

    library = _import_itk() if sys.argv[1] == "itk-io" else import_module("imagecodecs")
    send({})
    while line := sys.stdin.buffer.readline():
        request = json.loads(line)
        content = sys.stdin.buffer.read(request["content_bytes"])
        try:
            _cap_memory(request["voxels"])
            send(*(_decompress(library, request, content) if "codec" in request else _read_file(library, request)))
        except Exception as error:
            send({"error": str(error)})


if __name__ == "__main__":
    main()
