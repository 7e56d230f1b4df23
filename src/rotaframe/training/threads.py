"""Running whole batches side by side, which keeps a CPU busier than splitting each operation."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

Item = TypeVar("Item")
Result = TypeVar("Result")

# Each holds a batch's activations, and they share one interpreter.
_MOST_WORKERS = 8


def side_by_side(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map(work, items)` on workers that divide torch's threads between them.

    `items` is read in the caller's thread, a little ahead. The first is worked on alone, so that
    whatever `work` builds or repairs on first use is ready before it is shared.
    """
    threads = torch.get_num_threads()
    workers = _worker_count(threads)
    if workers == 1:
        yield from map(work, items)
        return
    pool = ThreadPoolExecutor(workers, initializer=_use_threads, initargs=(threads // workers,))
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
        torch.set_num_threads(threads)  # The workers' count had become the default for new threads.


def _worker_count(threads: int) -> int:
    # Arm's kernels share one pool of threads, for which the workers would only queue.
    is_x86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")
    if not (is_x86 and torch.backends.openmp.is_available()):
        return 1
    return max(range(1, _MOST_WORKERS + 1), key=lambda count: (threads // count * count, count))


def _use_threads(count: int) -> None:
    torch.get_num_threads()  # A thread's first call takes the default, over any count set earlier.
    torch.set_num_threads(count)
