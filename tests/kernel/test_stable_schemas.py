"""Editing one of the kernel's own types must not strand the runs that users have stored."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import crewmaster
from crewmaster import Attachment, Message, RuntimeResponse, State, TokenUsage
from crewmaster._stable_schemas import schema_digest

RELEASED = {
    Message: "cc13218669efcf69d3d6c92212764499",
    Attachment: "82561b8003205270444ef3647c6301d3",
    TokenUsage: "624470aabe88efcf3bd6e7771044d9b3",
    RuntimeResponse: "1bfde75501c506f86b2bfc03825d6742",
    State: "48a55d608e3345faec405778c59acc0b",
}


@pytest.mark.parametrize("kind", RELEASED)
def test_digests_are_those_of_the_first_release(kind):
    assert schema_digest(kind) == RELEASED[kind]


def test_a_new_docstring_and_a_new_field_change_no_digest(tmp_path):
    copy = shutil.copytree(Path(crewmaster.__file__).parent, tmp_path / "crewmaster")
    file, opening = copy / "execution/runtime.py", "class Message(Definition):\n"
    edited = f'{opening}    """Other words."""\n\n    mood: str = ""\n'
    file.write_text(file.read_text(encoding="utf-8").replace(opening, edited), encoding="utf-8")
    program = (
        "from crewmaster import Message\n"
        "from crewmaster._stable_schemas import schema_digest\n"
        "print(Message.__doc__, 'mood' in Message.model_fields, schema_digest(Message))"
    )
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True)
    assert done.stdout.decode().strip() == f"Other words. True {RELEASED[Message]}"
