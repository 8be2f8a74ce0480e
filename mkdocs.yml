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
  - Overview: index.md
  - tutorial.md
  - From an idea to a paper:
      - environments.md
      - agents.md
      - own-idea.md
      - not-learning.md
      - sweeps.md
      - slurm.md
      - results.md
      - figures.md
      - policies.md
  - When you need it:
      - coming-from.md
      - python.md
      - networks.md
      - building-blocks.md
      - offline.md
      - warm-starts.md
      - several-agents.md
      - vector.md
      - other-python.md
      - speed.md
      - code.md
      - secrets.md
  - Reference:
      - configuration.md
      - reference/keys.md
      - reference/python.md
      - metrics.md
      - algorithms.md
      - offline-algorithms.md
      - suites.md
      - reproducibility.md
      - formats.md
      - benchmarks.md
      - architecture.md
