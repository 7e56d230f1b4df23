from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from rotaframe.data.cache import Cache


def test_runs_can_write_and_read_one_cache_at_once(tmp_path, recwarn):
    def run(name):
        with closing(Cache(tmp_path, "shared")) as cache:
            for number in range(40):
                cache.put([(bytes([number]), b"same"), (name + bytes([number]), name)])
                assert cache.get(bytes([number]), bool) == b"same"

    with ThreadPoolExecutor() as pool:
        list(pool.map(run, [b"a", b"b", b"c"]))
    with closing(Cache(tmp_path, "shared")) as cache:
        assert [cache.get(name + b"\x27", bool) for name in (b"a", b"b", b"c")] == [
            b"a",
            b"b",
            b"c",
        ]
    assert not recwarn
