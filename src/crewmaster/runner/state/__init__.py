"""What a run holds: its plan, records, budget and listeners. Only this knows of a journal."""
