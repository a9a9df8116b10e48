import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_resnet18_matches_pytorch_and_sees_a_military_uniform(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples" / "resnet18.py")["main"]()
    assert "classes: [652" in capsys.readouterr().out
