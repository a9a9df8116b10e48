"""The one matrix micro-kernel, its panels of weights, and what it costs.

`microkernel.Product` multiplies rows of inputs by packed weights, on one thread. It is planned in
Python and run from the caller's own kernel, which shares out rows and panels among tasks.
Three options fit it to an operation:

- `tiles.RegisterTile`: how many rows and columns of sums stay in registers.
- `panels.PanelFormat`: how the weights are stored, and how they are decoded in registers.
- `epilogues.Epilogue`: what becomes of the finished sums.

This is `a @ b.T`, for `a` of M x K and `b` of N x K, with one task for each panel of columns:

>>> from typing import NamedTuple
>>> import numpy as np
>>> from narrowcast.jit import F32, Job, current_target, task_kernel
>>> from narrowcast.jit.dot import Dot
>>> from narrowcast.jit.records import read
>>> from narrowcast.product.epilogues import OutputRows, Store
>>> from narrowcast.product.microkernel import Operands, Product
>>> from narrowcast.product.panels import Packer
>>> from narrowcast.product.tiles import RegisterTile
>>> from narrowcast.product.workspace import aligned, round_up
>>> m, n, k = 3, 100, 300
>>> a, b = (np.random.default_rng(0).integers(9, size=(r, k)).astype("f4") for r in (m, n))

Choose a tile and pack the weights. Each row is one segment of K words, which starts at 0.

>>> tile = RegisterTile.best(Dot.of_floats(F32), n, current_target()).for_rows(m)
>>> weights = Packer.of_matrix(tile, n, k).pack(b)
>>> product = Product.of(tile, [0], k, block_rows=m, epilogue=Store())

A task moves the operands on to its own panel, its own columns and its thread's own scratch.

>>> class MatrixPlan(NamedTuple):
...     product: Product
...     operands: Operands
...     output: OutputRows
>>> @task_kernel
... def multiply_panel(parameters, buffers, panel, thread, *, tile, scratch_bytes):
...     product, operands, output = read(MatrixPlan, parameters)
...     operands = operands._replace(
...         weights=operands.weights + panel * product.panel_bytes,
...         scratch=buffers.pointer(0) + thread * scratch_bytes,
...     )
...     product.run(operands, output._replace(first=output.first + panel * tile.row_bytes))

Tables of byte offsets say where the rows lie. `Store` writes whole panels, so `c` has room.

>>> c = np.empty((m, round_up(n, tile.width)), "f4")
>>> a_rows, c_rows = (np.arange(m, dtype=np.int64) * each.strides[0] for each in (a, c))
>>> operands = Operands(a, a_rows, rows=m, weights=weights, panels=1, scratch=0)
>>> plan = MatrixPlan(product, operands, OutputRows(c, c_rows))
>>> address = multiply_panel.address(tile=tile, scratch_bytes=tile.scratch_bytes(m))
>>> job = Job(address, plan, c.shape[1] // tile.width, nanoseconds=m * n * k / 50)
>>> _ = job.run(aligned(job.threads * tile.scratch_bytes(m)))
>>> np.array_equal(c[:, :n], a @ b.T)
True
"""
