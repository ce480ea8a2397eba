"""Locks exclude other owners, are seen by readers, and cost no file each."""

import errno
import os
from contextlib import closing

import pytest

from notes_hpc.results.locks import Locks, held
from notes_hpc.results.store import Store


def test_many_locks_share_few_files_and_readers_see_just_those_held(tmp_path):
    keys = [f"run{number}" for number in range(1000)]
    with closing(Locks(tmp_path)) as first, closing(Locks(tmp_path)) as second:
        assert all(map(first.acquire, keys[:600]))
        for key in keys[:100]:
            first.release(key)
        assert held(tmp_path, keys) == set(keys[100:600])
        assert [key for key in keys if second.acquire(key)] == keys[:100] + keys[600:]
        second.close()
        assert held(tmp_path, keys) == set(keys[100:600])
    assert held(tmp_path, keys) == set()
    assert len(list(tmp_path.iterdir())) <= 32


@pytest.mark.parametrize("has_links", [True, False])
def test_the_first_published_file_wins(tmp_path, monkeypatch, has_links):
    def refuse(*_):
        raise OSError(errno.EPERM, "no hard links here")

    if not has_links:
        monkeypatch.setattr(os, "link", refuse)
    store = Store(tmp_path)
    for content in (b"first", b"second"):
        store.write(store.model_path("ab"), content, replace=False)
    assert store.model_path("ab").read_bytes() == b"first"
    assert not list(tmp_path.glob("scratch/*"))
