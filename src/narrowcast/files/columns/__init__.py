"""Tables: the columns that go with vectors, such as ids and text, and how they are carried along.

A format with columns gives its `Source` an `OpenedTable` beside the arrays. Commands work on the
arrays of vectors alone. A `NewTable` then puts their results back among the other columns, which
are never turned into arrays, and so may be of any type.
"""
