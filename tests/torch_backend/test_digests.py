import numpy as np
import pytest

from narrowcast.torch_backend.digests import digest


@pytest.mark.parametrize("size", [1, 77, 2**16 + 65])
def test_a_digest_covers_its_words_and_no_others(target, size):
    words = np.zeros(size + 1, np.float32)
    seen = [digest(words[:size])]
    for place in sorted({0, size // 2, size - 1}):
        words[place] = 1
        seen.append(digest(words[:size]))
    words[:] = -words
    seen.append(digest(words[:size]))
    assert len(set(seen)) == len(seen)
    words[size] = 5
    assert digest(words[:size]) == seen[-1]
