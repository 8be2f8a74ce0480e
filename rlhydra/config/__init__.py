"""From Hydra's composed config to a typed, checked one."""
