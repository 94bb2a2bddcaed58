import threading

import pytest

from novatorch.futures import Future, collect_all, wait_all


def test_callbacks_follow_a_value_that_another_thread_sets():
    first, second = Future(), Future()
    total = collect_all([first, second]).then(lambda done: sum(wait_all(done.value())))
    second.set_result(2)
    assert not total.done()
    threading.Thread(target=first.set_result, args=[1]).start()
    assert total.wait() == 3
    with pytest.raises(RuntimeError, match="once"):
        first.set_result(4)


def test_an_exception_reaches_those_who_wait():
    failed = Future()
    failed.set_exception(KeyError("lost"))
    with pytest.raises(KeyError):
        failed.wait()
    with pytest.raises(RuntimeError, match="lost"):
        failed.then(Future.value).wait()
