"""The server's blocking calls, once Python has shut its pool."""

import threading

import pytest

from thalweg.server.threads import LastingPool


def test_a_pool_that_is_shut_still_gives_results_and_errors_from_another_thread():
    (pool := LastingPool()).shutdown()
    assert pool.submit(int, "ff", base=16).result(60) == 255
    assert pool.submit(threading.get_ident).result(60) != threading.get_ident()
    with pytest.raises(ZeroDivisionError):
        pool.submit(divmod, 1, 0).result(60)
