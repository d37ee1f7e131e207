"""Every word that the protocol says to a model."""

REVIEW = "blocks://protocols/grillme/review.j2"
REVISE = "blocks://protocols/grillme/revise.j2"

DEFAULT_BLOCKS = {
    REVIEW: """\
---
requires: [deps.author, deps.draft, deps.earlier]
---
Do not do the task yourself. Review this draft by {{ deps.author }}:
{{ deps.draft }}
{% if deps.earlier %}
It was revised after you raised these points:
{% for point in deps.earlier %}- {{ point }}
{% endfor %}{% endif %}
List the `questions` that it leaves open and your `objections` to it, if you have any.
Set `approved` to true only if it needs no change.
""",
    REVISE: """\
---
requires: [deps.draft, deps.reviews]
---
Your draft was:
{{ deps.draft }}
{% for review in deps.reviews %}
{{ review.agent }} does not approve it.
{% for question in review.questions %}- Question: {{ question }}
{% endfor %}{% for objection in review.objections %}- Objection: {{ objection }}
{% endfor %}{% endfor %}
Give the whole answer again, revised to settle the points that are sound.
If none is, repeat it unchanged.
""",
}
