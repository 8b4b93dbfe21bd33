"""The package formats. Each module here declares one, and no other code names a format."""

from multiep.formats import nupkg, sevenzip, tar, whl, zip

FORMATS = (
    sevenzip.FORMAT,
    nupkg.FORMAT,
    tar.FORMAT,
    whl.FORMAT,
    zip.FORMAT,
)
