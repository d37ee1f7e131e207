pipeline: brand:brand_generation
runtime: local
blocks: prompts
