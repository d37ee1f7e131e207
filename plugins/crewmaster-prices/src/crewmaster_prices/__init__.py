"""List prices and context windows for CrewMaster, from genai-prices."""
