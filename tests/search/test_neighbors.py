import dataclasses
from functools import partial

import numpy as np
import pytest

import narrowcast as nc
from narrowcast.jit import current_target, settings
from narrowcast.jit.targets import runnable_targets
from narrowcast.search import searcher
from tests.search.oracle import assert_exact

RNG = np.random.default_rng(0)
BASE, QUERIES = RNG.standard_normal((1500, 37), "f4"), RNG.standard_normal((64, 37), "f4")


@pytest.fixture(params=[0, 1], ids=["bytes", "floats"])
def screen(request, monkeypatch):
    """One screen alone, which small searches use too, and which is never rested."""
    screens_for = searcher.screens_for
    monkeypatch.setattr(
        searcher, "screens_for", lambda *given: [screens_for(*given)[request.param]]
    )
    monkeypatch.setattr(searcher, "_FEW_PRODUCTS", 0)
    monkeypatch.setattr(searcher.Ledger, "level", 0)


def lengths(x):
    return x * 10 ** np.random.default_rng(len(x)).uniform(-6, 6, (len(x), 1))


HARD = {
    "normal": (BASE, QUERIES),
    "far from the origin": (BASE + 1000, QUERIES + 1000),
    "duplicates": (np.tile(BASE[:50], (30, 1)), BASE[:64]),
    "all the same": (BASE[:1].repeat(1500, axis=0), QUERIES),
    "any length": (lengths(BASE), lengths(QUERIES)),
    "worst first": (BASE + np.linspace(50, 0, 1500)[:, None], QUERIES),
    "two tight clusters": (
        BASE + 1e3 * np.sign(BASE[:, :1]),
        QUERIES + 1e3 * np.sign(QUERIES[:, :1]),
    ),
    "one loud dimension": (BASE * [1e3, *[1] * 36], QUERIES * [1e3, *[1] * 36]),
    "a tight base, far from the queries": (BASE / 1e4 + 3, QUERIES),
    "huge": (BASE * 1e37, QUERIES * 1e37),
    "subnormal": (BASE * 1e-40, QUERIES * 1e-40),
    "base far larger": (BASE * np.where(BASE[:, :1] > 0, 1e30, 1), QUERIES),
    "a query far larger": (BASE, QUERIES * np.where(QUERIES[:, :1] > 1, 1e13, 1)),
}


@pytest.mark.parametrize("metric", ["l2", "dot", "cosine"])
def test_hard_data_gets_the_order_of_float64(screen, metric):
    for name, sides in HARD.items():
        base, queries = (np.float32(each) for each in sides)
        found = nc.neighbors(base, queries, 10, metric=metric)
        alone = [nc.neighbors(base, query, 10, metric=metric) for query in queries]
        assert np.array_equal(found, np.stack(alone, axis=1)), name
        if (name, metric) != ("a query far larger", "l2"):  # There float64's last bit decides.
            assert_exact(found, base, queries, 10, metric)


def test_the_bound_holds_where_all_the_rounding_points_one_way(screen):
    """Each value is just under half a step from its code, on the side away from a query."""
    rng = np.random.default_rng(1)
    signs = rng.choice([-1.0, 1.0], (32, 37))
    queries = np.float32(np.concatenate([signs, -signs]) * (100 + 63 / 128))
    base = np.float32(
        rng.integers(-1, 2, (1500, 37)) + 63 / 128 * signs[rng.integers(32, size=1500)]
    )
    base[:, 0], queries[:, 0], queries[:8] = 127, 127, 0
    assert_exact(nc.neighbors(base, queries, 5, metric="dot"), base, queries, 5, "dot")


def test_random_shapes_and_distributions(screen):
    for seed in range(25):
        rng = np.random.default_rng(seed)
        count, width, k = rng.integers(200, 900), rng.integers(1, 200), rng.integers(1, 40)
        draw = [rng.standard_normal, rng.standard_cauchy, partial(rng.integers, 0, 3)]
        base, queries = (np.float32(draw[seed % 3]((n, width))) for n in (count, 61 + seed % 4))
        assert_exact(nc.neighbors(base, queries, k), base, queries, k)


def test_every_cpu_gives_the_same_bits(target, monkeypatch):
    monkeypatch.setattr(searcher, "_FEW_PRODUCTS", 0)
    found = nc.neighbors(BASE, QUERIES, 7)
    assert_exact(found, BASE, QUERIES, 7)
    # Sixteen running sums, which are then folded in halves.
    squares = np.pad(
        np.square(np.float64(BASE[found.ids]) - QUERIES[:, None]), [(0, 0), (0, 0), (0, 11)]
    )
    sums = squares[..., :16] + squares[..., 16:32] + squares[..., 32:]
    while sums.shape[-1] > 1:
        sums = np.add(*np.split(sums, 2, axis=-1))
    assert np.array_equal(found.distances, sums[..., 0])


def test_sixteen_bit_lanes_hold_the_longest_codes(monkeypatch):
    plain = dataclasses.replace(runnable_targets().get("avx2", current_target()), extras=())
    monkeypatch.setitem(runnable_targets(), "plain", plain)
    monkeypatch.setattr(searcher, "_FEW_PRODUCTS", 0)
    monkeypatch.setattr(searcher.Ledger, "level", 0)
    settings.set_target("plain")
    try:
        for base in (np.sign(BASE), np.sign(BASE[:, :1]) + BASE / 100, BASE):
            assert_exact(nc.neighbors(base, base[:64], 3), base, base[:64], 3)
    finally:
        settings.set_target(None)


@pytest.mark.parametrize("threads", [1, 3])
def test_a_base_of_many_slabs_falls_back_and_stays_exact(set_threads, threads, monkeypatch):
    set_threads(threads)
    calls, offer_all = [], searcher.offer_all
    monkeypatch.setattr(searcher, "offer_all", lambda *given: calls.append(1) or offer_all(*given))
    base = np.random.default_rng(2).standard_normal((60_000, 37), "f4")
    mostly_one = np.where(base[:, :1] > 3.7, base, np.float32(0))
    for vectors, falls_back in [(base, False), (mostly_one, True)]:
        found = nc.neighbors(vectors, base[:64], 10)
        assert_exact(found._make(each[:4] for each in found), vectors, base[:4], 10)
        assert bool(calls) == falls_back


def test_k_may_be_a_hundred_thousand():
    base = np.random.default_rng(3).integers(50, size=(100_001, 3)).astype("f4")
    assert_exact(nc.neighbors(base, base[:2], 100_000), base, base[:2], 100_000)


@pytest.mark.parametrize("queries", [3, 192])
def test_hamming_takes_bits_in_any_form(queries, monkeypatch):
    monkeypatch.setattr(searcher, "_FEW_PRODUCTS", 0)
    for width in (37, 32):
        bits = np.tile(BASE, (4, 1))[:, :width] > 0
        packed, binary = np.packbits(bits, axis=1), nc.quantize(np.float32(bits) - 0.5, "binary")
        for base in (bits, binary, packed, packed.view("i1")):
            found = nc.neighbors(base, base[:queries], 9, metric="hamming")
            assert_exact(
                found._make(each[-3:] for each in found),
                packed,
                packed[queries - 3 : queries],
                9,
                "hamming",
            )


def test_any_type_or_layout_is_searched_by_its_real_values():
    tensors = [nc.quantize(BASE, recipe) for recipe in ("int4", "binary")]
    arrays = [BASE.astype("f2"), np.asfortranarray(BASE), BASE[::-2], BASE.astype(">f8")]
    for base in (*tensors, *arrays, np.int8(BASE * 20), np.int32(BASE * 1e8)):
        assert_exact(nc.neighbors(base, QUERIES[:1], 5), np.asarray(base), QUERIES[:1], 5)
    assert nc.neighbors(BASE, QUERIES[:0], 5).ids.shape == (0, 5)


def test_a_dask_array_gives_the_same_for_any_chunks():
    da = pytest.importorskip("dask.array")
    base = HARD["duplicates"][0]
    for metric, chunks in [("l2", (40, 20)), ("dot", ((3, 0, 1497), 37))]:
        found = nc.neighbors(da.from_array(base, chunks), da.from_array(QUERIES), 45, metric=metric)
        assert np.array_equal(found, nc.neighbors(base, QUERIES, 45, metric=metric))


def with_row(array, number, value):
    changed = array.copy()
    changed[number] = value
    return changed


@pytest.mark.parametrize(
    ("base", "queries", "metric", "message"),
    [
        (with_row(BASE, (1234, 5), np.nan), QUERIES, "l2", "Row 1,234 of base has NaN in column 5"),
        (with_row(BASE, (7, 36), -np.inf), QUERIES, "dot", "Row 7 of base has an infinity"),
        (BASE, with_row(QUERIES, 63, np.nan), "cosine", "Row 63 of queries has NaN"),
        (with_row(BASE, 1499, 0), QUERIES, "cosine", "Row 1,499 of base is a zero vector"),
        (BASE, QUERIES * np.nan, "dot", "Row 0 of queries has NaN"),
        (BASE * 0, QUERIES, "cosine", "Row 0 of base is a zero vector"),
        (BASE, with_row(QUERIES, 0, 0), "cosine", "Row 0 of queries is a zero vector"),
    ],
)
def test_a_vector_without_a_distance_is_refused(screen, base, queries, metric, message):
    with pytest.raises(nc.Error, match=message):
        nc.neighbors(base, queries, 3, metric=metric)


@pytest.mark.parametrize(
    ("base", "k", "metric", "message"),
    [
        (BASE[:, :36], 3, "l2", "width of 36, but those of queries have 37"),
        (BASE, 1501, "l2", "k=1501 is more than the 1,500 vectors"),
        (BASE, 0, "l2", "from 1 up"),
        (BASE, 2.5, "l2", "whole numbers"),
        (BASE[0], 1, "l2", "a vector in each row"),
        (BASE, 1, "l1", "l2, dot, cosine, hamming"),
        (BASE, 1, "hamming", "compares bits"),
        (with_row(BASE, 9, np.nan), 1, "l2", "Row 9 of base has NaN"),
        (np.float64(BASE) * 1e200, 1, "l2", "too extreme"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(base, k, metric, message):
    with pytest.raises(nc.Error, match=message):
        nc.neighbors(base, QUERIES[:1], k, metric=metric)


@pytest.mark.parametrize("metric", ["l2", "dot", "cosine"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_small_searches_have_the_bits_of_the_general_one(metric, dtype):
    base = np.tile(20 * BASE[:200], (2, 1)).astype(dtype)[::-1]
    for queries, k in [(QUERIES[0], 3), (np.asfortranarray(QUERIES[:5]), 400), (base[:2], 1)]:
        small = nc.neighbors(base, queries, k, metric=metric)
        general = nc.neighbors(nc.Tensor.from_codes(base), queries, k, metric=metric)
        assert all(map(np.array_equal, small, general))


@pytest.mark.parametrize("metric", ["l2", "dot"])
def test_a_base_that_is_mostly_copies_has_the_same_neighbours(metric, monkeypatch):
    monkeypatch.setattr(searcher, "_FEW_PRODUCTS", 0)
    monkeypatch.setattr(searcher, "_MANY_PRODUCTS", 0)
    monkeypatch.setattr("narrowcast.search.vectors._IN_PLACE_BYTES", BASE[:500].nbytes)
    base = BASE[np.random.default_rng(1).choice(len(BASE), 2000) % 2]
    base[::9], base[500:1000] = BASE[:223], BASE[:500]
    assert_exact(nc.neighbors(base, QUERIES, 20, metric=metric), base, QUERIES, 20, metric)
    base[1701, 3] = np.nan
    with pytest.raises(nc.Error, match="Row 1,701 of base has NaN"):
        nc.neighbors(base, QUERIES, 20, metric=metric)
