import tensorflow as tf

from pert_lib.data.pipelines import map_in_parallel


def test_a_parallel_map_keeps_the_order_and_no_later_stage_is_tuned():
    doubled = map_in_parallel(tf.data.Dataset.range(200), lambda number: 2 * number)
    assert list(doubled.as_numpy_iterator()) == list(range(0, 400, 2))
    assert doubled.repeat().prefetch(2).options().autotune.enabled is False
