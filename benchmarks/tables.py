"""Embeddings with ids and text, as whole processes with the sync included."""

import csv
import json
from functools import partial

import numpy as np

from benchmarks.files import BARE, GB, Job, contest, normal
from benchmarks.timing import Case

TEXT = 'A sentence of "some" length, as a passage has. ' * 5
TO_FBIN = "convert out.fbin"


def cases(scale, folder):
    for job in jobs(scale * GB):
        # At ten times the size the peers would not fit in memory, and ours is run for its own.
        prepare = partial(contest, folder / "tables", job, has_peers=scale == 1)
        yield Case(job.name, prepare, job.target, rounds=2 if scale == 1 else 1, aside=(BARE,))


def jobs(size):
    for suffix in ("arrow", "parquet"):
        make = partial(table, suffix, size // 2)
        for name, line, peer in (
            ("float16", f"convert out.{suffix} --to float16", "pyarrow_float16"),
            ("int8", f"quantize out.{suffix} --to int8", "pyarrow_int8"),
        ):
            yield Job(f"{suffix} with payload to {name}", make, line, peer, 1.5)
    yield Job(
        "compressed Feather",
        partial(feather, size),
        "convert out.arrow --to float16",
        "pyarrow_float16",
        1,
    )
    yield Job("JSON Lines", partial(json_lines, size // 2), TO_FBIN, "json_lines", 5)
    yield Job("CSV with lists", partial(csv_lists, size // 2), TO_FBIN, "json_cells", 5)
    yield Job("fastText", partial(words, "in.vec", size // 5), TO_FBIN, "gensim_load", 5)
    yield Job("word2vec", partial(words, "in.word2vec", size // 2), TO_FBIN, "gensim_load", 5)


def table(suffix, nbytes, folder):
    import pyarrow as pa
    import pyarrow.parquet as pq

    rows, columns, path = 10_000, 768, folder / f"in.{suffix}"
    offsets = np.arange(rows + 1, dtype=np.int32) * columns
    piece = pa.table(
        {
            "id": [f"doc-{row}" for row in range(rows)],
            "text": [f"{row} {TEXT}" for row in range(rows)],
            "price": np.arange(rows) / 7,
            "emb": pa.ListArray.from_arrays(offsets, normal(rows * columns)),
        }
    )
    with (pq.ParquetWriter if suffix == "parquet" else pa.ipc.new_file)(path, piece.schema) as out:
        for _ in range(round(nbytes / piece.nbytes)):
            out.write_table(piece)
    return path


def feather(nbytes, folder):
    """Batches of Feather's default size, each of which must be unpacked whole."""
    import pyarrow as pa

    rows, columns = 65_536, 768
    piece = pa.table({"emb": pa.FixedSizeListArray.from_arrays(normal(rows * columns), columns)})
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(folder / "in.arrow", piece.schema, options=options) as out:
        for _ in range(round(nbytes / piece.nbytes)):
            out.write_table(piece)
    return folder / "in.arrow"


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
    if name.endswith(".vec"):
        rows = [b" ".join(b"%.4f" % each for each in np.frombuffer(row, "f4")) for row in rows]
    count = nbytes // len(rows[0])
    with (folder / name).open("wb") as file:
        file.write(b"%d 300\n" % count)
        file.writelines(b"word%d %b\n" % (n, rows[n % len(rows)]) for n in range(count))
    return folder / name
