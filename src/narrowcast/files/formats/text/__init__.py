"""CSV, TSV and plain text: a row to a line.

The standard library defines what is read (`parsing`), and explains what is refused. A kernel
(`scanner`) takes over wherever the rows are plain. NumPy writes, or pyarrow if it is installed.
"""

from narrowcast.files.formats import Backend
from narrowcast.files.formats.text.reading import read
from narrowcast.files.formats.text.writing import check, export

BACKEND = Backend(read, export=export, check=check)
