import runpy
from pathlib import Path

import pytest


@pytest.mark.slow
def test_resnet18_matches_pytorch_and_sees_a_suit_and_a_uniform(capsys):
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "resnet18.py"))["main"]()
    assert "classes: [834, 652" in capsys.readouterr().out
