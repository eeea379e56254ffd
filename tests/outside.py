"""Public test data, which is kept outside the project. `OUTSIDE_DATA` names its folder."""

import os
from pathlib import Path

import pytest


def folder(name):
    root = os.environ.get("OUTSIDE_DATA")
    if not root or not Path(root, name).is_dir():
        pytest.skip(f"needs the public '{name}' data: set OUTSIDE_DATA to the folder that holds it")
    return Path(root, name)
