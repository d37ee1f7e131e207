dataset: tickets.csv
scorers:
  - {use: equals, field: city}
variants:
  single:
    runtime_hints: {temperature: 0}
  single-sampled:
    runtime_hints: {temperature: 0.7, seed: 1}
  consensus:
    runtime_hints: {temperature: 0.7}
    agents:
      first: {runtime_hints: {seed: 1}}
      second: {runtime_hints: {seed: 2}}
      third: {runtime_hints: {seed: 3}}
    operations:
      destination:
        collaboration: {protocol: consensus, participants: [first, second, third], max_rounds: 2}
