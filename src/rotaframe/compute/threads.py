"""Running whole batches side by side, which keeps a CPU busier than splitting each operation."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Barrier, Lock
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each holds a batch's activations, and they share one interpreter.
_MOST_WORKERS = 8
_MOST_IDLE_SHARE = 0.1

_starting = Lock()


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(work, items)` on workers that divide torch's threads between them.

    `items` is read in the caller's thread, a little ahead. The first is worked on alone, so that
    whatever `work` builds or repairs on first use is ready before it is shared.
    """
    with _starting:
        threads = torch.get_num_threads()
    workers = _worker_count(threads)
    if workers == 1:
        yield from map(work, items)
        return
    pool = _start_pool(workers, threads)
    pending: deque[Future[Result]] = deque()
    try:
        for index, item in enumerate(items):
            pending.append(pool.submit(work, item))
            if index == 0 or len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def _worker_count(threads: int) -> int:
    # Arm's kernels share one pool of threads, for which the workers would only queue.
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.openmp.is_available()):
        return 1
    counts = range(1, _MOST_WORKERS + 1)
    return max(count for count in counts if threads % count <= _MOST_IDLE_SHARE * threads)


def _start_pool(workers: int, threads: int) -> ThreadPoolExecutor:
    """A thread's own count also becomes the default for new threads, so that is put back."""
    pool = ThreadPoolExecutor(workers, initializer=_use_threads, initargs=(threads // workers,))
    everyone = Barrier(workers, timeout=60)
    with _starting:
        list(pool.map(lambda _: everyone.wait(), range(workers)))
        torch.set_num_threads(threads)
    return pool


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first call takes the default, over any count set earlier.
    torch.set_num_threads(count)
