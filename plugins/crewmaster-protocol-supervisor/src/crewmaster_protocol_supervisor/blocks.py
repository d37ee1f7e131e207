"""Every word that the protocol says to a model."""

DECIDE = "blocks://protocols/supervisor/decide.j2"
WORK = "blocks://protocols/supervisor/work.j2"
RESULT = "blocks://protocols/supervisor/result.j2"

DEFAULT_BLOCKS = {
    DECIDE: """\
---
requires: [deps.workers, deps.reports, deps.repeated, deps.rounds_left]
---
You supervise this task. Your workers are:
{% for worker in deps.workers %}- {{ worker.name }}
{%- if worker.description %}: {{ worker.description }}{% endif %}
{% endfor %}
{%- for report in deps.reports %}
You asked {{ report.worker }}: {{ report.task }}
{% if report.failed %}{{ report.worker }} failed to answer.
{% else %}{{ report.worker }} reported: {{ report.text }}
{% endif %}{% endfor %}
{%- for assignment in deps.repeated %}
Not run again, as its report is above: {{ assignment.worker }}, {{ assignment.task }}
{% endfor %}
In `review`, say briefly what is still missing. Set `done` to true if nothing is.
{% if deps.rounds_left %}Otherwise give `assignments`. They run at the same time, so keep work that
needs another's report for a later round. Rounds left: {{ deps.rounds_left }}.
{% else %}No rounds are left, so give no `assignments`.{% endif %}
""",
    WORK: """\
---
requires: [deps.supervisor, deps.task, deps.reports]
---
That is your team's task.
{% for report in deps.reports %}
{{ report.worker }} was asked: {{ report.task }}
{{ report.worker }} reported: {{ report.text }}
{% endfor %}
Do only this part, which {{ deps.supervisor }} has assigned to you, and report briefly:
{{ deps.task }}
""",
    RESULT: """\
---
requires: [deps.reports, deps.review]
---
{% for report in deps.reports %}You asked {{ report.worker }}: {{ report.task }}
{{ report.worker }} reported: {{ report.text }}

{% endfor %}{% if deps.review %}Your last review was: {{ deps.review }}

{% endif %}Now give only the final answer to the task.
""",
}
