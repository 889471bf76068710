import numpy as np

from mostgan.perception.box_overlap import list_distinct_indices


def test_nested_box_is_dropped_unless_kept():
    boxes = np.array([[0, 0, 100, 100, 0.9], [10, 10, 40, 40, 0.8], [2, 2, 100, 100, 0.7]])
    assert list_distinct_indices(boxes).tolist() == [0]
    assert list_distinct_indices(boxes, keep_nested=True).tolist() == [0, 1]
