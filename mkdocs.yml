site_name: rlhydra
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also opens from a folder
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another host
hooks: [docs/tools/site_hooks.py]
exclude_docs: |
  /tools/
  /examples/outputs/
  __pycache__/
not_in_nav: /source/
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start:
      - Overview: index.md
      - tutorial.md
      - coming-from.md
  - How to:
      - environments.md
      - vector.md
      - other-python.md
      - several-agents.md
      - own-idea.md
      - building-blocks.md
      - networks.md
      - sweeps.md
      - slurm.md
      - code.md
      - secrets.md
      - offline.md
      - warm-starts.md
      - metrics.md
      - results.md
      - figures.md
      - policies.md
      - python.md
      - speed.md
      - not-learning.md
  - Agents:
      - agents.md
      - agents/crossq.md
      - agents/sac.md
      - agents/xqc.md
      - agents/td3.md
      - agents/ppo.md
      - agents/dqn.md
      - agents/pqn.md
      - agents/offline.md
  - Suites:
      - suites/atari.md
      - suites/dmc.md
      - suites/minatar.md
      - suites/minigrid.md
      - suites/lunarlander.md
      - suites/fetch.md
  - Reference:
      - configuration.md
      - reference/keys.md
      - reference/python.md
      - reproducibility.md
      - formats.md
      - benchmarks.md
      - architecture.md
