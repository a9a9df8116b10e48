"""CSV, TSV and plain text: a row to a line.

`detection` finds the file's `dialect`. The standard library defines what is read (`parsing`), and
explains what is refused. A kernel (`scanner`) takes over wherever the rows are plain.
"""

from narrowcast.files.formats import Backend
from narrowcast.files.formats.text.reading import read
from narrowcast.files.formats.text.writing import check, export

BACKEND = Backend(read, export=export, check=check)
