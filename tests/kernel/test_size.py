from pathlib import Path

import crewmaster

CORE = ["_[a-z]*.py", "errors.py", "plugins/*.py", "execution/*.py", "tools/*.py", "agents/**/*.py"]
CORE += ["collaboration/*.py", "operations/operation.py", "operations/items.py"]


def test_the_core_stays_under_5000_lines():
    root = Path(crewmaster.__file__).parent
    files = [file for pattern in CORE for file in root.glob(pattern)]
    assert 3000 < sum(file.read_text(encoding="utf-8").count("\n") for file in files) < 5000
