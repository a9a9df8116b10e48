import numpy as np
import pytest

import narrowcast as nc
from tests.convolution.oracle import assert_keeps_the_rule, random_layer
from tests.support.memory import fenced

FAMILIES = {
    "dense": {},
    "small groups": {"groups": (3, 8, 12, 32), "channels": (1, 1, 2), "filters": (1, 1, 2, 4)},
    "tiled": {"kernels": (1, 2, 3, 3, 4, 5, 7), "strides": (1, 1, 2), "dilations": (1,)},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_algorithm_keeps_the_rule_on_random_layers(target, family):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        layer = random_layer(rng, **FAMILIES[family])
        x, weight, bias = layer.floats(rng)
        x = fenced(x, at_end=seed % 3 > 0)
        if seed % 2:
            x = np.moveaxis(fenced(np.moveaxis(x, 1, -1), at_end=seed % 3 > 0), -1, 1)
        limits = (-1, 3) if seed % 5 == 0 else (-np.inf, np.inf)
        for algorithm in nc.Conv(weight, **layer.options).plan(x.shape).algorithms:
            result = nc.conv(
                x, weight, bias, algorithm=algorithm, activation=limits, **layer.options
            )
            assert_keeps_the_rule(result, x, weight, bias, limits, **layer.options)
