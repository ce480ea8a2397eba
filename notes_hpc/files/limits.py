"""The most that is read from one file. Sizes are checked from headers, before anything is unpacked."""

from pathlib import Path

from notes_hpc.errors import InputError

MAX_FILE_MIB = 2048
MAX_TEXT_MIB = 64
MAX_TEXT_LINES = 2**20
MAX_VALUES = 2**27


def check_file_size(path: Path, limit_mib: int) -> None:
    """Refuse a file that is larger than `limit_mib`."""
    if path.stat().st_size > limit_mib * 2**20:
        raise InputError(f"it is larger than {limit_mib:,} MiB")


def check_values(count: int, limit: int = MAX_VALUES) -> None:
    """Refuse a file that holds more than `limit` numbers."""
    if count > limit:
        raise InputError(f"it holds {count:,} numbers, and the limit is {limit:,}")
