"""A record as a file: a zip archive of `record.json` and the arrays that it refers to."""

import io
import json
import os
import shutil
from pathlib import Path
from uuid import uuid4
from zipfile import ZipFile, ZipInfo

import numpy as np

from ..backend.pickling import VERSION, Record, check_version
from .values import decode, encode

_FORMAT = "jaxglm fit"
_RECORD = "record.json"


def pack(record: Record) -> bytes:
    """The file's contents."""
    arrays: dict[str, np.ndarray] = {}
    try:
        document = {"format": _FORMAT, "version": VERSION, "fit": encode(record, arrays)}
    except ValueError as error:
        raise ValueError(
            f"this fit cannot be saved: {error}. Use strings for such levels and column names, "
            "or pickle the fit"
        ) from None
    with ZipFile(stream := io.BytesIO(), "w") as archive:
        # A bare ZipInfo has a fixed date, so equal fits give equal files.
        archive.writestr(ZipInfo(_RECORD), json.dumps(document, indent=1, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(ZipInfo(name), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return stream.getvalue()


def unpack(contents: bytes, source: str) -> Record:
    """The record in a file's contents. The archive's checksums show any damage."""
    try:
        archive = ZipFile(io.BytesIO(contents))
        document = json.loads(archive.read(_RECORD))
        if document["format"] != _FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if (version := document["version"]) <= VERSION:
            members = {name: archive.read(name) for name in archive.namelist() if name != _RECORD}
            arrays = {k: np.load(io.BytesIO(v), allow_pickle=False) for k, v in members.items()}
            record = decode(document["fit"], arrays)
    except ImportError:
        raise  # the file is sound, and its levels need pandas
    except Exception as error:  # zipfile, json and NumPy raise a dozen kinds between them
        raise damaged(source, error) from error
    check_version(version, source)
    return record


def damaged(source: str, error: Exception) -> ValueError:
    """The error for a file that cannot be read."""
    return ValueError(
        f"{source} is damaged, or was not written by jg.save ({type(error).__name__}: {error})"
    )


def write_atomically(path: Path, contents: bytes) -> None:
    """Replace the file in one step, so that an interruption leaves the old one."""
    target = path.resolve()  # a link keeps pointing at the fit
    draft = target.with_name(f".{uuid4().hex}.tmp")
    if not target.parent.is_dir():
        raise FileNotFoundError(f"cannot save {path}: there is no folder {target.parent}")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)
