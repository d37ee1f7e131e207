pipeline: review:review
runtime: local
blocks: prompts
runtime_hints: {temperature: 0}
