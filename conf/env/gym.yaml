# Any Gymnasium environment: env=gym env.id=ID. The other keys of env are in config.yaml.
