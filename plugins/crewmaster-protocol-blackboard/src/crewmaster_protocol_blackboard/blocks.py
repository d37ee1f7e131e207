"""Every word that the protocol says to a model."""

TURN = "blocks://protocols/blackboard/turn.j2"
RESULT = "blocks://protocols/blackboard/result.j2"

DEFAULT_BLOCKS = {
    TURN: """\
---
requires: [deps.agent, deps.board]
---
You are {{ deps.agent }}, and your team works on this task at a shared board.
{% for entry in deps.board %}
{{ entry.agent }} wrote: {{ entry.text }}
{% endfor %}
In `entry`, add one fact, step or correction that the board lacks, or give null to pass.
Set `solved` to true if the board, with your entry, holds all that the answer needs.
""",
    RESULT: """\
---
requires: [deps.board]
---
{% if deps.board %}Your team worked on this task at a shared board.
{% for entry in deps.board %}
{{ entry.agent }} wrote: {{ entry.text }}
{% endfor %}
Draw on the whole board, and give only the final answer to the task.{% endif %}
""",
}
