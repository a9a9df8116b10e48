import ast
import collections
import subprocess
import sys
from pathlib import Path

import narrowcast as nc


def test_type_checkers_see_the_names_that_programs_get():
    tree = ast.parse(Path(nc.__file__).read_text())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    declared = {name.asname for node in imports for name in node.names if name.asname}
    assert declared == set(nc.__all__)
    assert [getattr(nc, name).__name__ for name in nc.__all__] == nc.__all__


def test_a_cast_imports_nothing_slow():
    code = "import sys, narrowcast as nc; nc.cast([1.0], 'float16'); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"torch", "ml_dtypes", "rich", "dask", "pyarrow", "h5py"} & set(loaded)


def test_no_class_name_is_used_twice():
    trees = (ast.parse(path.read_bytes()) for path in Path(nc.__file__).parent.rglob("*.py"))
    classes = (node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.ClassDef))
    counts = collections.Counter(each.name.lstrip("_") for each in classes)
    assert [name for name, count in counts.items() if count > 1] == []


def test_the_version_is_printed_without_numpy():
    script = "import sys, narrowcast.cli as c; c.main(['--version']); exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)
