import asyncio
import threading

import pytest

import novatorch
from novatorch import OutOfMemoryError, context_session, create_context

MIB = 1 << 20


def mebibytes(count, device):
    return novatorch.empty(count * MIB, dtype=novatorch.uint8, device=device)


def used(context):
    return context.stats()["used_bytes"] // MIB


def test_a_budget_counts_tensors_until_they_are_freed(device):
    with create_context("small", 3 * MIB, device) as context:
        with context_session(context):
            kept = mebibytes(2, device)
            with pytest.raises(OutOfMemoryError, match="context 'small'"):
                mebibytes(2, device)
            mebibytes(1, device)
        mebibytes(8, device)
        assert context.stats() == {
            "name": "small",
            "used_bytes": 2 * MIB,
            "peak_bytes": 3 * MIB,
            "max_bytes": 3 * MIB,
            "refusals": 1,
        }
        del kept
        assert used(context) == 0
    with pytest.raises(RuntimeError, match="closed"):
        context_session(context)


def test_sessions_nest_and_belong_to_their_thread(device):
    outer, inner, held = (
        create_context("outer", None, device),
        create_context("inner", None, device),
        [],
    )
    with context_session(outer):
        with context_session(inner):
            held.append(mebibytes(1, device))
        held.append(mebibytes(2, device))
        other = threading.Thread(target=lambda: held.append(mebibytes(4, device)))
        other.start()
        other.join()
    assert (used(inner), used(outer), len(held)) == (1, 2, 3)


def test_tasks_that_share_a_thread_keep_their_own_contexts(device):
    async def fill(context):
        held = []
        async with context_session(context):
            try:
                for _ in range(4):
                    held.append(mebibytes(1, device))
                    await asyncio.sleep(0)
            except OutOfMemoryError:
                pass
            return used(context)

    async def main():
        return await asyncio.gather(
            *(fill(create_context("task", size * MIB, device)) for size in (2, 9))
        )

    assert asyncio.run(main()) == [2, 4]


def test_run_works_off_the_loop_and_fails_alone(device):
    small, large = (create_context("job", size * MIB, device) for size in (1, 9))
    x = novatorch.ones(MIB // 2, device=device) * 3

    def job(factor):
        return (x * factor).sum().item(), threading.current_thread()

    async def main():
        return await asyncio.gather(
            small.run(job, 2), large.run(job, factor=2), return_exceptions=True
        )

    failure, (total, thread) = asyncio.run(main())
    assert isinstance(failure, OutOfMemoryError)
    assert total == 3 * MIB and thread is not threading.current_thread()
    assert used(small) == used(large) == 0


def test_cancelling_stops_the_job_and_returns_its_memory(device):
    context, started = create_context("endless", None, device), threading.Event()

    def endless():
        held = mebibytes(4, device)
        started.set()
        while True:
            held[:1].zero_().item()

    async def main():
        task = asyncio.create_task(context.run(endless))
        await asyncio.to_thread(started.wait)
        before = used(context)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return before, used(context), await context.run(lambda: len(mebibytes(1, device)))

    assert asyncio.run(main()) == (4, 0, MIB)


def test_a_context_has_its_own_stream_and_closing_returns_its_memory(gpu):
    novatorch.empty_cache()
    before, context = novatorch.cuda.memory_reserved(), create_context("own", None, gpu)
    with context_session(context):
        assert novatorch.cuda.current_stream() != novatorch.cuda.default_stream()
        mebibytes(30, gpu)
    assert novatorch.cuda.current_stream() == novatorch.cuda.default_stream()
    assert novatorch.cuda.memory_reserved() > before
    context.close()
    assert novatorch.cuda.memory_reserved() == before
