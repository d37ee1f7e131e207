"""DocETL, with its cache on: table_docetl.py INPUT OUTPUT"""

import os
import sys

from docetl.runner import DSLRunner

add_one = {
    "name": "add",
    "type": "map",
    "prompt": '{{ input.text }} Add one to {"n": {{ input.n }} }',
    "output": {"schema": {"n": "integer", "note": "string"}, "mode": "structured_output"},
}
config = {
    "default_model": "openai/gpt-4o-mini",
    "default_lm_api_base": os.environ["STUB_URL"],
    "datasets": {"rows": {"type": "file", "path": sys.argv[1]}},
    "operations": [add_one],
    "pipeline": {
        "steps": [{"name": "all", "input": "rows", "operations": ["add"]}],
        "output": {"type": "file", "path": sys.argv[2]},
    },
}
DSLRunner(config, max_threads=64).load_run_save()
