pipeline: parcels:destination
runtime: local
runtime_hints: {max_tokens: 200}
