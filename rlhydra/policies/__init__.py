"""Saved policies: TF-Agents SavedModels that need neither the agent's code nor its config."""
