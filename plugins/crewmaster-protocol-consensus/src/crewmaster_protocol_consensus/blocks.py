"""Every word that the protocol says to a model. The first round is the operation's prompt alone."""

VOTE = "blocks://protocols/consensus/vote.j2"
PROPOSE = "blocks://protocols/consensus/propose.j2"

DEFAULT_BLOCKS = {
    VOTE: """\
---
requires: [deps.agent, deps.proposals]
---
You are {{ deps.agent }}, and your team must settle on one answer.
{% for proposal in deps.proposals %}
Proposal {{ proposal.number }}, backed by {{ proposal.backers | join(", ") }}:
{{ proposal.answer }}
{% endfor %}
Give a brief `reason`, and set `adopt` to the number of the best proposal; of equally good ones,
take the lowest. Set it to null only if none will do, and you will be asked for a new one.
""",
    PROPOSE: """\
---
requires: [deps.proposals, deps.reason]
---
{% for proposal in deps.proposals %}Proposal {{ proposal.number }}:
{{ proposal.answer }}

{% endfor %}You adopted none of these. {{ deps.reason }}
Give only a better answer to the task, one that the whole team could back.
""",
}
