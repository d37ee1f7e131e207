"""How planning time grows: python tests/benchmarks/plan_scale.py

Every operation has a template of its own, which is parsed and checked against its inputs' types.
"""

import gc
import itertools
import time

from pydantic import BaseModel

from crewmaster import AgentConfig, All, Operation, resolve_plan

SIZES, TRIES, MOST_GROWTH = (1_000, 10_000), 5, 12
AGENT, serial = AgentConfig("writer"), itertools.count()


class Draft(BaseModel):
    text: str


class Note(BaseModel):
    text: str


def step(name, produces, reads, consumes):
    task = f"Step {next(serial)}. " + " ".join(f"{{{{ deps.{each}.text }}}}" for each in reads)
    return Operation(name, produces, agent=AGENT, task=task, consumes=consumes)


def chain(size):
    return [step(f"s{n}", Draft, ["draft"], [Draft]) for n in range(size)]


def fan_out(size):
    notes = [step(f"s{n}", Note, ["draft"], [Draft]) for n in range(size - 2)]
    return [step("first", Draft, [], []), *notes, step("last", str, [], [All[Note]])]


def diamonds(size, width=10):
    steps = [step(f"s{n}", Draft, [], []) for n in range(width)]
    for n in range(width, size):
        layer = steps[n - n % width - width : n - n % width]
        parents = [layer[n % width], layer[(n + 1) % width]]
        steps.append(step(f"s{n}", Draft, [each.name for each in parents], parents))
    return steps


def seconds(shape, size):
    root = Operation("root", None, sub_operations=shape(size))
    gc.collect()
    start = time.process_time()
    plan = resolve_plan(root)
    elapsed = time.process_time() - start
    assert len(plan.nodes) == size
    return elapsed


def main():
    print("| Shape | 1,000 operations | 10,000 operations | Growth |\n|---|---|---|---|")
    growths = []
    for shape in (chain, fan_out, diamonds):
        tries = [[seconds(shape, size) for size in SIZES] for _ in range(TRIES)]
        small, large = map(min, zip(*tries, strict=True))
        growths.append(large / small)
        print(f"| {shape.__name__} | {small:.2f} s | {large:.2f} s | {growths[-1]:.1f} |")
    print(f"\n{'met' if max(growths) <= MOST_GROWTH else 'MISSED'}: a growth of {MOST_GROWTH}")


if __name__ == "__main__":
    main()
