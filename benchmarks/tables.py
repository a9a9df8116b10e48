"""Embeddings with ids and text, as whole processes with the sync included."""

import csv
import json
from functools import partial

import numpy as np

from benchmarks.files import GB, Job, case_of, normal

TEXT = 'A sentence of "some" length, as a passage has. ' * 5
TO_FBIN = "convert out.fbin"


def cases(scale, folder):
    # The peers are slow, and gensim the slowest, so they race on smaller files.
    sizes = (GB // 2, GB // 5) if scale == 1 else (scale * GB, scale * GB)
    folder = folder / "tables"
    for job in jobs(*sizes):
        yield case_of(job, folder, scale, rounds=2)
    # The shortest jobs again, at a size where starting up counts for less.
    for job in jobs(2 * GB, 0) if scale == 1 else ():
        if job.name.endswith(("int8", "word2vec")):
            yield case_of(job._replace(name=f"{job.name}, 2 GB"), folder, scale, rounds=2)


def jobs(size, word_size):
    for name, make in (("arrow", arrow), ("parquet", parquet)):
        for dtype, command in (("float16", "convert"), ("int8", "quantize")):
            line, peer = f"{command} out.{name} --to {dtype}", f"pyarrow_{dtype}"
            yield Job(f"{name} with payload to {dtype}", partial(make, size), line, peer, 1.5)
    to_half = "convert out.{} --to float16"
    for codec, columns in (("lz4", 768), ("zstd", 1536)):
        name, make = f"Feather, {codec}, {columns} columns", partial(feather, codec, columns, size)
        yield Job(name, make, to_half.format("arrow"), "pyarrow_float16", 1.5)
    make = partial(parquet, size, group_rows=None)
    yield Job("parquet, default groups", make, to_half.format("parquet"), "pyarrow_float16", 1.5)
    yield Job("JSON Lines", partial(json_lines, size), TO_FBIN, "json_lines", 5)
    yield Job("CSV with lists", partial(csv_lists, size), TO_FBIN, "json_cells", 5)
    yield Job("lists as text in Parquet", partial(parquet_lists, size), TO_FBIN, "json_column", 5)
    yield Job("fastText", partial(words, "in.vec", word_size), TO_FBIN, "gensim_load", 5)
    yield Job("GloVe", partial(words, "in.glove", word_size), TO_FBIN, "gensim_load", 5)
    yield Job("word2vec", partial(words, "in.word2vec", size), TO_FBIN, "gensim_load", 5)


def table(nbytes, rows=10_000, columns=768):
    """It takes little memory, since all its batches are the same one."""
    import pyarrow as pa

    offsets = np.arange(rows + 1, dtype=np.int32) * columns
    piece = pa.table(
        {
            "id": [f"doc-{row}" for row in range(rows)],
            "text": [f"{row} {TEXT}" for row in range(rows)],
            "price": np.arange(rows) / 7,
            "emb": pa.ListArray.from_arrays(offsets, normal(rows * columns)),
        }
    )
    return pa.concat_tables([piece] * round(nbytes / piece.nbytes))


def arrow(nbytes, folder):
    import pyarrow.feather

    pyarrow.feather.write_feather(table(nbytes), folder / "in.arrow", "uncompressed")
    return folder / "in.arrow"


def feather(codec, columns, nbytes, folder):
    """In batches of Feather's default size."""
    import pyarrow.feather

    pyarrow.feather.write_feather(table(nbytes, 65_536, columns), folder / "in.arrow", codec)
    return folder / "in.arrow"


def parquet(nbytes, folder, group_rows=10_000):
    import pyarrow.parquet as pq

    pq.write_table(table(nbytes), folder / "in.parquet", group_rows)
    return folder / "in.parquet"


def parquet_lists(nbytes, folder):
    """`nbytes` counts the text, before Parquet compresses it."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    cells = list(map(str, normal((2000, 384), std=0.04).tolist()))
    piece = pa.table({"id": range(len(cells)), "emb": cells})
    whole = pa.concat_tables([piece] * round(nbytes / piece.nbytes))
    pq.write_table(whole, folder / "in.parquet", 10_000, use_dictionary=False)
    return folder / "in.parquet"


def repeat_rows(path, nbytes):
    rows = path.read_bytes().partition(b"\n")[2]
    with path.open("ab") as file:
        file.writelines([rows] * (nbytes // len(rows)))
    return path


def json_lines(nbytes, folder):
    rows = enumerate(normal((500, 768), std=0.04).tolist())
    lines = (json.dumps({"id": f"doc-{n}", "text": TEXT, "emb": row}) + "\n" for n, row in rows)
    (folder / "in.jsonl").write_text("".join(lines))
    return repeat_rows(folder / "in.jsonl", nbytes)


def csv_lists(nbytes, folder):
    rows = ((n, TEXT, row) for n, row in enumerate(normal((500, 384), std=0.04).tolist()))
    with (folder / "in.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("id", "text", "emb"), *rows])
    return repeat_rows(folder / "in.csv", nbytes)


def words(name, nbytes, folder):
    rows = [row.tobytes() for row in normal((500, 300), std=0.2)]
    if not name.endswith(".word2vec"):
        rows = [b" ".join(b"%.4f" % each for each in np.frombuffer(row, "f4")) for row in rows]
    count = nbytes // len(rows[0])
    with (folder / name).open("wb") as file:
        file.write(b"" if name.endswith(".glove") else b"%d 300\n" % count)
        file.writelines(b"word%d %b\n" % (n, rows[n % len(rows)]) for n in range(count))
    return folder / name
