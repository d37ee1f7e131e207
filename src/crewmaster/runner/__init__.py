"""Runs plans.

One run passes through `api` (the entry points), `lifecycle` (plan and claim), `scheduler` (what
may start), `worker` (one step), `turn.loop` (one agent's answer) and `effects.model_call`, which
ends at the driver. All of them share a `state.run.Run`.
"""
