import pytest


@pytest.fixture
def saved(tmp_path, monkeypatch):
    """Saves a file in an empty working folder, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return name

    return save
