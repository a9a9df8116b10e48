"""The same seed gives the same bits for ever. A change that breaks a test here is wrong."""

import hashlib

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.codec.philox import philox, seed_key
from narrowcast.jit import I64, U32, U64, Job, task_kernel
from narrowcast.operand.chunk import Chunk
from narrowcast.operand.operand import Operand
from narrowcast.sampling import Filler
from tests.sampling import reference
from tests.support import oracle

KEY, COUNT = 0xFEDCBA9876543210, 203
INDICES = range(COUNT)
# From the file kat_vectors of Random123: the counter, the key, and the result.
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), 0, (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((2**32 - 1,) * 4, 2**64 - 1, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        0x299F31D0_A4093822,
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]
PINNED = {
    "uniform": ("float32", nc.Uniform(-3, 5), "e70f8493577e"),
    "uniform 64": ("float64", nc.Uniform(0.1, 1e9), "76826d778108"),
    "normal": ("float32", nc.Normal(1, 0.3), "b0c975c4f2d5"),
    "normal 64": ("float64", nc.Normal(), "1bcdaed5afe1"),
    "normal 8": ("float8_e4m3fn", nc.Normal(0, 200), "b04d4536b302"),
    "integers": ("int32", nc.Integers(-(10**9), 2 * 10**9), "294c54f03440"),
    "integers 64": ("uint64", nc.Integers(5, 10**19), "e69b7309a48b"),
    "any code": ("int8", None, "edc5f9942981"),
    "bernoulli": ("bool", nc.Bernoulli(0.3), "e359ba106023"),
    "ramp": ("float16", nc.Ramp(-1, 0.001), "117edeb94dbf"),
    "cycle": ("bfloat16", nc.Cycle([1, 0.1, -3e50]), "afdbba13b8cd"),
    "distinct": ("float16", nc.Distinct(), "3416e70fa4fc"),
    "all codes": ("float8_e5m2", nc.AllCodes(), "bc3e8bd3bcac"),
    "sparse": ("int8", nc.Sparse(nc.NonZero(nc.Normal()), 0.25), "3758aaa0e520"),
}


@task_kernel
def encrypt(parameters, buffers, task, thread):
    words = buffers.pointer(0, U64)
    for at, word in enumerate(philox(words[4], [words[at] for at in range(4)])):
        words[at] = word.to(U32).to(I64).view(U64)


def digest(array):
    return hashlib.sha256(array.tobytes()).hexdigest()[:12]


@pytest.mark.parametrize(("counter", "key", "result"), KNOWN_ANSWERS)
def test_philox_gives_the_published_answers(target, counter, key, result):
    words = np.array([*counter, key], np.uint64)
    Job(encrypt.address(), [], 1, 0).run(words)
    assert tuple(words[:4].tolist()) == result == reference.philox(counter, key)


@pytest.mark.parametrize("name", PINNED)
def test_streams_are_pinned_on_every_target(target, name):
    dtype, dist, expected = PINNED[name]
    assert digest(nc.random(10_007, dtype, dist, seed=KEY)) == expected


def test_a_tuple_of_seeds_is_chained_by_splitmix64():
    assert seed_key((7,)) == 7
    assert seed_key((0, 5)) == 0xE220A8397B1DCDAF ^ 5  # The first output of SplitMix64 from 0.
    assert len({seed_key(seed) for seed in [(1, 2), (2, 1), (1, 2, 0), (0, 1, 2), 1]}) == 5


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_uniform_and_normal_are_as_documented(real):
    uniform = [reference.uniform(KEY, at, real, -0.1, 7) for at in INDICES]
    oracle.assert_same(nc.random(COUNT, real, nc.Uniform(-0.1, 7), seed=KEY), np.array(uniform))
    normal = [real(0.1) + reference.normal(KEY, at, real) * real(3) for at in INDICES]
    oracle.assert_same(nc.random(COUNT, real, nc.Normal(0.1, 3), seed=KEY), np.array(normal))


@pytest.mark.parametrize(
    ("low", "high"), [(-3, 4), (0, 3 << 30), (0, 2**32), (-5, 2**62), (-(2**63), 2**63)]
)
def test_integers_are_as_documented(low, high):
    drawn = nc.random(COUNT, "int64", nc.Integers(low, high), seed=KEY)
    assert drawn.tolist() == [reference.integer(KEY, at, low, high) for at in INDICES]


def test_the_default_for_integers_is_their_whole_range():
    drawn = nc.random(COUNT, "int8", seed=KEY)
    assert drawn.tolist() == [reference.integer(KEY, at, -128, 128) for at in INDICES]


def test_bernoulli_sparse_and_nonzero_are_as_documented():
    flips = [reference.is_under(reference.word(KEY, at), 0.3) for at in INDICES]
    assert nc.random(COUNT, "bool", nc.Bernoulli(0.3), seed=KEY).tolist() == flips

    def element(at):
        tries = (round(reference.normal(KEY, at, np.float32, attempt)) for attempt in range(99))
        is_kept = reference.is_under(reference.word(KEY, at, purpose=2), 0.6)
        return next(filter(None, tries)) if is_kept else 0

    drawn = nc.random(COUNT, "int8", nc.Sparse(nc.NonZero(nc.Normal()), 0.6), seed=KEY)
    assert drawn.tolist() == list(map(element, INDICES))


def test_shuffles_are_as_documented():
    values = oracle.as_float64(oracle.every_value("float8_e5m2"))
    ranked = sorted(values[np.isfinite(values)], key=lambda value: (value, not np.signbit(value)))
    expected = [ranked[reference.shuffled_rank(KEY, at, len(ranked))] for at in range(600)]
    drawn = nc.random(600, "float8_e5m2", nc.AllCodes(), seed=KEY)
    oracle.assert_same(drawn.astype(np.float64), np.array(expected))
    distinct = [reference.shuffled_rank(KEY, at, 2**64) - 2**63 for at in INDICES]
    assert nc.random(COUNT, "int64", nc.Distinct(), seed=KEY).tolist() == distinct


def test_stochastic_rounding_is_as_documented():
    values = np.linspace(-20, 20, COUNT, dtype=np.float32)
    thresholds = [(reference.word(KEY, at, purpose=1) >> 8 | 1) / 2**24 for at in INDICES]
    expected = np.sign(values) * (np.floor(abs(values)) + (abs(values) % 1 > thresholds))
    rounded = nc.cast(values, "int8", rounding="stochastic", seed=KEY)
    assert rounded.tolist() == expected.tolist()
    filled = nc.random(COUNT, "int8", nc.Cycle(values), rounding="stochastic", seed=KEY)
    assert filled.tolist() == expected.tolist()


def test_indices_beyond_32_bits_use_the_whole_counter():
    start, part = 2**36 - 7, np.empty(40, np.float32)
    Filler(nc.Normal(), seed=KEY).run(Operand.of(part), Chunk((2**40,), (start,), (40,)))
    expected = [reference.normal(KEY, start + at, np.float32) for at in range(40)]
    oracle.assert_same(part, np.array(expected))
