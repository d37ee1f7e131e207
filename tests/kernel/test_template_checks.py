"""The checker against rendering, in both directions, over generated models and templates."""

import dataclasses
import itertools
import re
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, computed_field, create_model
from stage import Blocks, step

from crewmaster import ExecutionConfig, PlanBuildError, execute_sync, resolve_plan
from crewmaster.testing import ScriptedDriver

NAMES = st.sampled_from(["title", "body", "parts", "owner", "values", "items", "notes", "size"])
WRONG = "zzwrong"
numbers = itertools.count()


@dataclasses.dataclass
class Shape:
    """A generated type, a value of it, and the step to each shape inside it."""

    annotation: Any
    value: Any
    inside: dict[str, "Shape"] = dataclasses.field(default_factory=dict)
    is_list: bool = False


def record(fields, style):
    name, values = f"Model{next(numbers)}", {key: shape.value for key, shape in fields.items()}
    if style == "dataclass":
        kind = dataclasses.make_dataclass(name, [(k, s.annotation) for k, s in fields.items()])
    elif style == "model":
        kind = create_model(name, **{key: (shape.annotation, ...) for key, shape in fields.items()})
    else:
        members = {key: _property(shape) for key, shape in fields.items()}
        kind, values = type(name, (BaseModel,), members), {}
    return Shape(kind, kind(**values), {f".{key}": shape for key, shape in fields.items()})


def _property(shape):
    def read(self):
        return shape.value

    read.__annotations__["return"] = shape.annotation
    return property(read)


def records(inner):
    fields = st.dictionaries(NAMES, inner, min_size=1, max_size=3)
    return st.builds(record, fields, st.sampled_from(["model", "dataclass", "properties"]))


def wrapped(inner):
    return st.one_of(
        records(inner),
        inner.map(lambda s: Shape(list[s.annotation], [s.value], {"[0]": s}, is_list=True)),
        inner.map(lambda s: Shape(dict[str, s.annotation], {"k": s.value}, {"['k']": s})),
        inner.map(lambda s: dataclasses.replace(s, annotation=s.annotation | None)),
        records(inner).map(lambda s: dataclasses.replace(s, annotation=int | s.annotation)),
    )


ROOTS = records(
    st.recursive(st.sampled_from([Shape(str, "x"), Shape(int, 1)]), wrapped, max_leaves=6)
)


@st.composite
def templates(draw):
    """A root shape, and blocks that reach one of its fields by a random route.

    The field's name is left as NAME, and the last value is its true name.
    """
    root = shape = draw(ROOTS)
    files, text, path = {}, "HOLE", "deps.item"
    while True:
        access, inner = draw(st.sampled_from(sorted(shape.inside.items(), key=lambda e: e[0])))
        name = f"v{len(text)}_{len(files)}"
        route = draw(st.sampled_from(["direct", "set", "with", "macro", "include", "if"]))
        around = {
            "set": f"{{% set {name} = {path} %}}\nHOLE",
            "with": f"{{% with {name} = {path} %}}HOLE{{% endwith %}}",
            "macro": f"{{% macro m{name}({name}) %}}HOLE{{% endmacro %}}{{{{ m{name}({path}) }}}}",
            "if": f"{{% if {path} is not none %}}\nHOLE{{% endif %}}",
        }
        if route == "include":
            files[f"{len(files)}.j2"] = text.replace("HOLE", f"{{% include '{len(files) + 1}' %}}")
            text = "HOLE"
        elif route != "direct":
            text, path = text.replace("HOLE", around[route]), path if route == "if" else name
        if access[0] == "." and (not has_fields(inner) or draw(st.booleans())):
            use = draw(
                st.sampled_from(["{{ P.NAME }}", "{{ P['NAME'] }}", "{{ P.NAME | string }}"])
            )
            files[f"{len(files)}.j2"] = text.replace("HOLE", use.replace("P", path, 1))
            return root, files, access[1:]
        if shape.is_list and draw(st.booleans()):
            loop = f"{{% for e{name} in {path} %}}HOLE{{% endfor %}}"
            text, path = text.replace("HOLE", loop), f"e{name}"
        else:
            path += access
        shape = inner


def has_fields(shape):
    return any(access[0] == "." or has_fields(inner) for access, inner in shape.inside.items())


def plan_for(root, files, name):
    blocks = Blocks({file: text.replace("NAME", name) for file, text in files.items()})
    work = step("work", str, task_blocks=["blocks://0.j2"], for_each=root.annotation)
    return resolve_plan(work, None, blocks, ScriptedDriver({str: "ok"}))


@settings(max_examples=200)
@given(templates())
def test_a_template_that_renders_is_never_rejected(case):
    root = case[0]
    assert execute_sync(plan_for(*case), inputs=[[root.value]]) == ["ok"]


@settings(max_examples=200)
@given(templates())
def test_a_wrong_field_is_always_found_on_its_own_line(case):
    root, files, _ = case
    with pytest.raises(PlanBuildError) as caught:
        plan_for(root, files, WRONG)
    (problem,) = caught.value.problems
    text = files[problem.file.removeprefix("prompts/")]
    assert WRONG in problem.message
    assert "NAME" in text.splitlines()[problem.line - 1]


@settings(max_examples=100)
@given(templates(), st.sampled_from(["\\1 is defined", "\\1 | default('none')", "false and \\1"]))
def test_a_guarded_wrong_field_passes_and_renders(case, guard):
    root, files, _ = case
    use = re.compile(r"(?<=\{\{ )(\S*NAME\S*)( \| string)?")
    guarded = {file: use.sub(guard, text) for file, text in files.items()}
    assert execute_sync(plan_for(root, guarded, WRONG), inputs=[[root.value]]) == ["ok"]


class Line(BaseModel):
    name: str
    price: float


class Order(BaseModel):
    lines: list[Line]
    by_name: dict[str, Line]
    anything: Any
    note: str | None = None

    @computed_field
    @property
    def first(self) -> Line:
        return self.lines[0]


LINE = Line(name="tea", price=2)
ORDER = Order(lines=[LINE], by_name={"tea": LINE}, anything={"deep": {"er": 1}})
CONFIG = ExecutionConfig(cfg={"key": "note", "verbose": False})


@pytest.mark.parametrize(
    "text",
    [
        "{{ deps.order.anything.deep.er }}",
        "{{ deps.order[cfg.key] }}",
        "{% if deps.order.gift is defined %}{{ deps.order.gift.wrap }}{% endif %}",
        "{% if cfg.verbose %}{{ cfg.absent }}{% endif %}.",
        "{% if 'absent' in cfg %}{{ cfg.absent }}{% endif %}.",
        "{{ cfg.get('absent', 'none') }}",
        "{% for n in range(0) %}{{ cfg.absent }}{% endfor %}.",
        "{% if cfg.key.startswith('x') %}{{ cfg.absent }}{% endif %}.",
        "{{ deps.order.lines | map(attribute='price') | sum }}",
        "{% for name, line in deps.order.by_name.items() %}{{ line.price }}{% endfor %}",
        "{% for line in deps.order.lines %}{{ loop.index }} {{ line.name.upper() }}{% endfor %}",
        "{% set n = namespace(x=0) %}{% for l in deps.order.lines %}{% set n.x = l %}{% endfor %}"
        "{{ n.x.name }}",
        "{% for k, g in deps.order.lines | groupby('name') %}{{ k }}{{ g[0].price }}{% endfor %}",
        "{{ deps.order.model_dump_json() }} {{ deps.order.first.name }}",
    ],
)
def test_idioms_pass_and_render(text):
    work = step("work", str, text, consumes=[Order])
    driver = ScriptedDriver(["ok"])
    assert execute_sync(work, default_runtime=driver, inputs=[ORDER], config=CONFIG) == "ok"


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("{{ deps.ordr }}", "order"),
        ("{{ cfg.verbos }}", "verbose"),
        ("{{ deps.order.first.name.title }}", None),
        ("{{ deps.order.lines | map('uper') | list }}", "upper"),
        ("{% for line in deps.order.lines %}{{ loop.indx }}{% endfor %}", "index"),
        ("{% for n in range(3) %}{{ deps.order.nte }}{% endfor %}", "note"),
        ("{% if cfg.key.upper() * 2 == 'NOTENOTE' %}{{ deps.order.nte }}{% endif %}", "note"),
        (
            "{% for n in cfg.key.split(',') | map('upper') %}{{ deps.order.nte }}{% endfor %}",
            "note",
        ),
        ("{{ order.note }}", "deps.order"),
        ("{{ deps.order.first.prize }}", "price"),
        ("{{ (deps.order.lines | first).prize }}", "price"),
        ("{{ deps.order.lines | map(attribute='prize') | join }}", "price"),
        ("{% for l in deps.order.lines | sort(attribute='name') %}{{ l.nme }}{% endfor %}", "name"),
        ("{% for _, l in deps.order.by_name.items() %}{{ l.nme }}{% endfor %}", "name"),
        ("{% if deps.order.note %}{% else %}{{ deps.order.nte }}{% endif %}", "note"),
    ],
)
def test_slips_are_caught_with_the_nearest_name(text, meant):
    with pytest.raises(PlanBuildError) as caught:
        resolve_plan(step("work", str, text, consumes=[Order]), config=CONFIG)
    assert [problem.suggestion for problem in caught.value.problems] == [meant]
