"""TF-Agents networks whose initial weights come from a given random stream."""
