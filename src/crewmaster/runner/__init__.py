"""Runs plans.

One run passes through `api` (the entry points), `lifecycle` (journal and plan), `scheduler`
(what may start), `session` (one operation's work), `turn` (one agent's answer) and `seam`
(every effect), down to `model_call` and the driver.
"""
