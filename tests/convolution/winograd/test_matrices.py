import itertools

import numpy as np
import pytest

from narrowcast.convolution.winograd.matrices import MOST_PRODUCTS, Transform, matrices

TRANSFORMS = [
    Transform(outputs, taps, stride)
    for outputs, taps, stride in itertools.product(range(1, 7), range(1, 8), (1, 2))
    if outputs + -(-taps // stride) - 1 <= MOST_PRODUCTS
]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=str)
def test_the_matrices_are_exactly_a_correlation(transform):
    inputs, filters, outputs = (np.array(each, object) for each in matrices(transform))
    assert len(inputs) == transform.products
    for output, tap in itertools.product(range(transform.outputs), range(transform.taps)):
        weights_of_inputs = (outputs[output] * filters[:, tap]) @ inputs
        meets = output * transform.stride + tap
        assert list(weights_of_inputs) == [place == meets for place in range(transform.inputs)]
