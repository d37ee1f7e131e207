pipeline: naming:naming
runtime: local
runtime_hints: {temperature: 0, max_tokens: 300, repeat_penalty: 1.1}
blocks: prompts
cfg:
  shop: a bakery by the sea
agents:
  poet: {identity_blocks: ["blocks://poet.j2"], description: Finds beautiful words}
  sailor: {identity_blocks: ["blocks://sailor.j2"], description: Knows the sea}
operations:
  naming:
    collaboration:
      protocol: consensus # or grillme, debate, blackboard, supervisor
      participants: [owner, poet, sailor]
      max_rounds: 2
      options:
        supervisor: {max_assignments: 2}
