from concurrent.futures import ThreadPoolExecutor

import pytest

from vcnac.runtime.prefetch import bounded_map, one_ahead, one_behind


def test_results_come_in_order_and_items_are_drawn_only_so_far_ahead():
    items = iter(range(10))
    with ThreadPoolExecutor(2) as pool:
        results = bounded_map(pool, lambda item: -item, items, ahead=3)
        assert (next(results), next(items)) == (0, 4)
        assert list(results) == [-1, -2, -3, -5, -6, -7, -8, -9]


def test_a_failure_on_the_other_thread_reaches_the_caller():
    items = one_ahead(1 // item for item in (1, 0))
    assert next(items) == 1
    with pytest.raises(ZeroDivisionError):
        next(items)
    with pytest.raises(ZeroDivisionError):
        one_behind(lambda item: 1 // item, (1, 0))
