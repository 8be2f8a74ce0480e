"""From a config to an agent that the engine can run, whoever wrote its class."""
