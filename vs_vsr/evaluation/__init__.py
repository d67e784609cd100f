"""Quality metrics, test degradations and long-shot stability."""
