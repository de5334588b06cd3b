"""JSON, as one document or one for each line."""

from __future__ import annotations

import base64
import io
import json
import re
from pathlib import Path
from typing import Any

import pyarrow as pa

from offbench.data.limits import require_memory
from offbench.logs.containers.contents import Contents, contents_of
from offbench.logs.containers.pickled import unpickle
from offbench.logs.containers.text import read_text
from offbench.support.errors import OffbenchError, reading

_PACKED = "BCJNG"  # how an LZ4 frame begins in base64
_NOT_SPACE = re.compile(r"\S")


def read_json(path: Path, encoding: str | None) -> Contents:
    require_memory(path.name, 4 * path.stat().st_size)
    text, documents, end = read_text(path, encoding)[0], [], 0
    decoder = json.JSONDecoder(object_hook=lambda mapping: _unpacked(path, mapping))
    try:
        while start := _NOT_SPACE.search(text, end):
            document, end = decoder.raw_decode(text, start.start())
            documents.append(document)
    except (json.JSONDecodeError, RecursionError) as error:
        raise OffbenchError(f"{path.name} is cut off or damaged, or is no JSON: {error}.") from None
    return contents_of(path.name, documents[0] if len(documents) == 1 else documents)


def _unpacked(path: Path, mapping: dict[str, Any]) -> dict[str, Any]:
    """RLlib packs its observations: pickled, compressed with LZ4, and written in base64."""
    for key, value in mapping.items():
        if isinstance(value, str) and value.startswith(_PACKED):
            with reading(path, Exception):
                frame = pa.input_stream(pa.py_buffer(base64.b64decode(value)), compression="lz4")
                mapping[key] = unpickle(io.BytesIO(frame.read()), path.name)
    return mapping
