"""The bytes of a file or a pipe, unpacked if they are compressed."""

import bz2
import contextlib
import gzip
import io
import lzma
import os
import re
import select
import time
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import pyarrow as pa

from olp._base.wording import some

_BUFFER = 2**16
_MAX_VERIFIED = 2**29  # bytes
_BRISK = 2e6  # bytes a second; a pipe this fast is given time to fill whole blocks
_PACKINGS: dict[str, tuple[bytes, Callable[[Any], Any]]] = {
    "gzip": (rb"\x1f\x8b", gzip.open),
    "zstd": (rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", lambda raw: _zstd(raw)),
    "bzip2": (rb"BZh[1-9]1AY&SY", bz2.open),
    "xz": (rb"\xfd7zXZ\x00", lzma.open),
}
_DAMAGE = (EOFError, OSError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowInvalid)
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": "an Excel workbook (xls) or another Office file",
    rb"SQLite format 3\x00": "an SQLite database",
    rb"(?s).{8}DUCK[\x00-\xff]\x00": "a DuckDB database",
    rb"Obj\x01": "an Avro file",
    rb"ORC[\x00-\x08\x0e-\x1f]": "an ORC file",
    rb"FEA1\x00": "a Feather file of version 1",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"MATLAB \d\.\d MAT": "a MATLAB file",
    rb"RD[AX][23]\n|X\n\x00\x00": "an R data file",
    rb"<stata_dta>": "a Stata file",
    rb"\$FL[23]@": "an SPSS file",
    rb"\x00{12}\xc2\xea\x81\x60": "a SAS file",
    rb"%PDF-": "a PDF document",
    rb"(?i)(\xef\xbb\xbf)?\s*<(\?xml|!doctype|html)": "an XML or HTML document",
    rb"version https://git-lfs": "a Git LFS pointer, and not the data itself",
    rb"\x89OLP": "an olp model",
}
_ARCHIVES = {
    rb"(?s).{257}ustar(\x00|  \x00)": "a tar archive",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"Rar!\x1a": "a RAR archive",
    rb"\x04\x22\x4d\x18": "compressed with lz4",
}
_DOCUMENTS = {
    "xl/workbook.xml": "an Excel workbook (xlsx)",
    "xl/workbook.bin": "an Excel workbook (xlsb)",
    "word/document.xml": "a Word document",
    "META-INF/manifest.xml": "an OpenDocument file (ods)",
}


class Stream:
    """``opening`` is the first bytes, which ``binary`` still holds."""

    def __init__(self, name: str, raw: io.BufferedReader, patience: float) -> None:
        self.name, self._raw = name, raw
        self.is_pipe = not raw.seekable()
        self._size = 0 if self.is_pipe else os.fstat(raw.fileno()).st_size
        self._credit = self._patience = patience
        self.packing: str | None = None
        self.binary = raw
        with self._unpacking():
            self._unpack(raw.peek(_BUFFER))
            self.opening = self.binary.peek(_BUFFER)[:512]
        for signature, what in _FOREIGN.items():
            if re.match(signature, self.opening):
                raise _foreign(name, what)
        for signature, what in _ARCHIVES.items():
            if re.match(signature, self.opening):
                raise ValueError(f"{name} is {what}, which olp does not read. Unpack it first.")

    def read(self) -> bytes:
        """Whatever is there, waiting only for the first byte. Nothing means the end."""
        with self._unpacking():
            data = self.binary.read1(_BUFFER)
        self._credit = min(self._patience, self._credit + len(data) / _BRISK)
        return data

    def has_more(self) -> bool:
        """Whether ``read`` would return soon. Windows cannot tell, so there a pipe is awaited."""
        if not self.is_pipe or os.name != "posix":
            return True
        before = time.monotonic()
        ready = select.select([self._raw], [], [], self._credit)[0]
        self._credit = max(0.0, self._credit - (time.monotonic() - before))
        return bool(ready)

    @property
    def progress(self) -> float:
        return self._raw.tell() / self._size if self._size else 0.0

    def described(self, contents: str) -> str:
        return f"{contents}, in {self.packing}" if self.packing else contents

    def verify(self) -> None:
        """Damage shows as odd rows long before the checksum at the end gives it away."""
        n_read = 0
        while self.packing and n_read < _MAX_VERIFIED and self.has_more() and (data := self.read()):
            n_read += len(data)

    def _unpack(self, opening: bytes) -> None:
        if opening.startswith((b"PK\x03\x04", b"PK\x05\x06")):
            self.packing = "zip"
            self.binary = io.BufferedReader(self._only_member(), _BUFFER)
        for packing, (signature, unpacked) in _PACKINGS.items():
            if re.match(signature, opening):
                self.packing = packing
                self.binary = io.BufferedReader(unpacked(self._raw), _BUFFER)

    def _only_member(self) -> Any:
        if self.is_pipe:
            raise ValueError(
                f"{self.name} is a zip file, which a pipe cannot carry. Name the file."
            )
        archive = zipfile.ZipFile(self._raw)
        names = archive.namelist()
        for part, what in _DOCUMENTS.items():
            if part in names:
                raise _foreign(self.name, what)
        names = [name for name in names if not re.search(r"(^|/)\.[^/]*$|^__MACOSX/|/$", name)]
        if len(names) != 1:
            raise ValueError(
                f"{self.name} holds {len(names)} files{': ' * bool(names)}{some(names)}. olp reads "
                "a zip of one file. Unpack it, and name the files to read."
            )
        try:
            return archive.open(names[0])
        except RuntimeError:
            raise ValueError(
                f"{self.name} has a password or an unusual compression. Unpack it first."
            ) from None

    @contextlib.contextmanager
    def _unpacking(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE as error:
            packing, self.packing = self.packing, None  # there is nothing left to verify
            if packing is None:
                raise
            raise ValueError(
                f"{self.name} is a cut-off or damaged {packing} file ({error}). Copy it again."
            ) from None


def _zstd(raw: io.BufferedReader) -> Any:
    return pa.CompressedInputStream(raw, "zstd")


def _foreign(name: str, what: str) -> ValueError:
    return ValueError(
        f"{name} is {what}, which olp does not read as a table. Give it CSV, JSON Lines or Parquet."
    )
