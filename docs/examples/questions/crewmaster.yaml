pipeline: questions:ask
runtime: local
blocks: prompts
runtime_hints: {temperature: 0}
