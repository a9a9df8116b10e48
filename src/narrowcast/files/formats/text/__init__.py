"""CSV, TSV and plain text: a row to a line.

The standard library defines what is read, and explains what is refused. If pyarrow is installed,
it takes over each large piece that it finds clean, at several times the speed.
"""

from narrowcast.files.formats.text.reading import read
from narrowcast.files.formats.text.writing import check, export

__all__ = ["check", "export", "read"]
