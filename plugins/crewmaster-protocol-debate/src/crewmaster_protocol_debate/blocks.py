"""Every word that the protocol says to a model."""

OPENING = "blocks://protocols/debate/opening.j2"
ROUND = "blocks://protocols/debate/round.j2"
JUDGE = "blocks://protocols/debate/judge.j2"

DEFAULT_BLOCKS = {
    OPENING: "Make your case briefly in `argument`, and then give your `answer`.",
    ROUND: """\
---
requires: [deps.agent, deps.positions]
---
You are {{ deps.agent }} in a debate. The last round went as follows.
{% for position in deps.positions %}
{{ position.agent }} argued: {{ position.argument }}
{{ position.agent }} answered: {{ position.answer }}
{% endfor %}
Reply to the others briefly in `argument`, and then give the `answer` that you now think is right.
If that is an answer above, repeat it exactly. Change your mind only for a good reason.
""",
    JUDGE: """\
---
requires: [deps.rounds]
---
You judge a debate that ended without agreement.
{% for positions in deps.rounds %}
Round {{ loop.index }}
{% for position in positions %}{{ position.agent }} argued: {{ position.argument }}
{{ position.agent }} answered: {{ position.answer }}
{% endfor %}{% endfor %}
Weigh the arguments, and give only the final answer to the task.
""",
}
