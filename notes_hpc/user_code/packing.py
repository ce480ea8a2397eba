"""Pickles for another process, with the user's code that loading them takes. They never go to disk."""

import io
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from notes_hpc.user_code import objects
from notes_hpc.user_code.loading import importer


def pack(value: object) -> bytes:
    """Pickle a value, with the code of the user's own problems."""
    content = io.BytesIO()
    (objects.Pickler if objects.shipments or importer.sources else pickle.Pickler)(content).dump(value)
    return pickle.dumps((importer.sources, importer.folder, objects.shipments, content.getvalue()))


def unpack(packed: bytes) -> Any:
    """Return the value that `pack` was given, which then runs the code that the driver hashed."""
    sources, folder, shipments, content = pickle.loads(packed)
    for key, shipment in shipments.items():
        objects.receive(key, shipment)
    importer.install(sources, folder)
    return pickle.loads(content)


@contextmanager
def user_code_released() -> Iterator[None]:
    """Drop the job's code when the block ends, and put back any module of the caller's that it displaced."""
    try:
        yield
    finally:
        importer.search_in(None)
        objects.forget_shipments()
