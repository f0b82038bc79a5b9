"""Changed predictions, written as they come: as CSV or as JSON lines, to a file or to standard output."""

import csv
import io
import json
import os
import sys
from pathlib import Path
from typing import Any, BinaryIO
from zlib import crc32

from numpy.typing import NDArray

from spikegraph import atomic
from spikegraph.data.readers.changes import JSON_SUFFIXES
from spikegraph.errors import InputError
from spikegraph.report.spreadsheet import as_text

_SIGNATURES = b"line,node,prediction", b"time,node,prediction", b'{"line": ', b'{"time": '
_BLOCK = 2**20


def _starts_as(path: Path, size: int, checksum: int) -> bool:
    found = 0
    with path.open("rb") as file:
        for start in range(0, size, _BLOCK):
            found = crc32(file.read(min(_BLOCK, size - start)), found)
    return found == checksum


class RowWriter:
    def __init__(
        self, key: str, classes: list[str], path: Path | None, as_json: bool, kept: dict[str, Any] | None, force: bool
    ) -> None:
        """A file's suffix overrules `as_json`. `kept` is an earlier `on_disk`, from where that file goes on."""
        self._columns = [key, "node", "prediction", "confidence", *(f"probability_{name}" for name in classes)]
        self._classes, self._path, self._size, self._checksum = classes, path, 0, 0
        self._as_json = as_json if path is None else path.suffix.lower() in JSON_SUFFIXES
        self._file: BinaryIO = sys.stdout.buffer
        if path is not None:
            if kept and kept["size"] and path.is_file() and _starts_as(path, kept["size"], kept["checksum"]):
                self._size, self._checksum = kept["size"], kept["checksum"]
            elif kept and kept["size"] and path.is_file() and path.stat().st_size and not force:
                raise InputError(
                    f"{path} is not the output that was saved with this state. Choose another name, or replace it "
                    "with --force."
                )
            else:
                atomic.require_replaceable(path, _SIGNATURES, force)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("ab")
            self._file.truncate(self._size)  # rows past the state are written again
        if not self._as_json and not self._size:
            self._send([self._columns])

    def _send(self, rows: list[list[Any]]) -> None:
        if self._as_json:
            text = "".join(json.dumps(dict(zip(self._columns, row, strict=True))) + "\n" for row in rows)
        else:
            csv.writer(lines := io.StringIO()).writerows(rows)
            text = lines.getvalue()
        self._file.write(content := text.encode(errors="backslashreplace"))
        self._file.flush()
        self._size, self._checksum = self._size + len(content), crc32(content, self._checksum)

    def write(self, key: Any, ids: list[str], probabilities: NDArray) -> None:
        cell = str if self._as_json else as_text
        rows = zip(ids, probabilities.argmax(1).tolist(), probabilities.tolist(), strict=True)
        self._send([[key, cell(node), cell(self._classes[top]), row[top], *row] for node, top, row in rows])

    def on_disk(self) -> dict[str, Any] | None:
        """Make sure that what was written is, and say how much that is."""
        if self._path is None:
            return None
        os.fsync(self._file.fileno())
        return {"size": self._size, "checksum": self._checksum}

    def close(self) -> None:
        if self._path is not None:
            self._file.close()
