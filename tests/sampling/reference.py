"""The random streams, written from docs/random-streams.md in NumPy and Python integers."""

import math

import numpy as np

WORD = 2**32 - 1


def philox(counter, key):
    a, b, c, d = counter
    low, high = key & WORD, key >> 32
    for _ in range(10):
        first, second = 0xD2511F53 * a, 0xCD9E8D57 * c
        a, b, c, d = second >> 32 ^ b ^ low, second & WORD, first >> 32 ^ d ^ high, first & WORD
        low, high = (low + 0x9E3779B9) & WORD, (high + 0xBB67AE85) & WORD
    return a, b, c, d


def word(key, index, draw=0, purpose=0):
    return philox((index // 4 & WORD, index // 4 >> 32, draw, purpose), key)[index % 4]


def bits(key, index, width, attempt=0):
    first = word(key, index, 2 * attempt)
    return first if width == 32 else first << 32 | word(key, index, 2 * attempt + 1)


def uniform(key, index, real, low, high):
    width, digits = (32, 24) if real is np.float32 else (64, 52)
    offset = real(bits(key, index, width) >> (width - digits)) * real(2.0 ** (1 - digits)) - real(1)
    return real(low / 2 + high / 2) + offset * real(high / 2 - low / 2)


def horner(coefficients, at):
    total = type(at)(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        total = total * at + type(at)(coefficient)
    return total


def normal(key, index, real, attempt=0):
    width, digits, log_terms, terms = (32, 31, 4, 5) if real is np.float32 else (64, 52, 10, 9)
    pair = [bits(key, index & ~1 | half, width, attempt) for half in (0, 1)]
    length, turn = (real(each % 2 ** (width - 1) >> (width - 1 - digits)) for each in pair)
    mantissa, doublings = (length + real(0.5)) * real(2.0**-digits), 0
    while mantissa < real(math.sqrt(0.5)):
        mantissa, doublings = mantissa * real(2), doublings + 1
    ratio = (mantissa - real(1)) / (mantissa + real(1))
    series = horner([2 / (2 * k + 1) for k in range(log_terms)], ratio * ratio)
    radius = np.sqrt(real(doublings) * real(math.log(2)) - ratio * series)
    angle = (turn - real(2.0 ** (digits - 1))) * real(math.pi / 2 ** (digits + 1))
    sine, cosine = (
        horner([(-1) ** k / math.factorial(2 * k + odd) for k in range(terms)], angle * angle)
        for odd in (1, 0)
    )
    size = radius * (cosine - angle * sine if index % 2 else cosine + angle * sine)
    return -size if pair[index % 2] >> (width - 1) else size


def integer(key, index, low, high):
    count = high - low
    width = 32 if count <= 2**32 else 64
    for attempt in range(1000):
        offset, rest = divmod(bits(key, index, width, attempt) * count, 2**width)
        if rest >= 2**width % count:
            return low + offset
    raise AssertionError


def is_under(chance, probability):
    return chance >> 1 < round(probability * 2**31)


def shuffled_rank(key, index, count):
    lap, rank = divmod(index, count)
    keys = philox((lap & WORD, lap >> 32, 0, 3), key)
    half = max(math.ceil((count - 1).bit_length() / 2), 1)
    while True:
        left, right = divmod(rank, 2**half)
        for number in range(8):
            mixed = right ^ (keys[number % 4] + number * 0x9E3779B9) & WORD
            mixed = (mixed ^ mixed >> 16) * 0x85EBCA6B & WORD
            mixed = (mixed ^ mixed >> 13) * 0xC2B2AE35 & WORD
            left, right = right, (left + (mixed ^ mixed >> 16)) % 2**half
        if (rank := left << half | right) < count:
            return rank
