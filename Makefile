PYTHON ?= python3.11
# For the tests of env.python. Without a Python 3.9, they try only the oldest Gymnasium.
OLDEST_PYTHON ?= $(firstword $(wildcard $(HOME)/.pyenv/versions/3.9*/bin/python /usr/bin/python3.9) .venv/bin/python)
ARGS ?=

.PHONY: setup train test lint format docs benchmark race faults lock

setup: .venv/.ready

train: .venv/.ready
	.venv/bin/python -m rlhydra.train $(ARGS)

# One process more than CI has cores, because the SLURM tests spend much of their time waiting.
test: .venv/.ready .venv-newest/.ready .venv-oldest/.ready
	.venv/bin/python -m pytest -n 3 --maxschedchunk 1 $(ARGS)

lint: .venv/.ready .venv-lint/.ready
	.venv-lint/bin/ruff check .
	.venv-lint/bin/ruff format --check .
	.venv-lint/bin/mypy --python-executable .venv/bin/python
	PYTHONPATH=. .venv-lint/bin/lint-imports

format: .venv-lint/.ready
	.venv-lint/bin/ruff check --fix-only --quiet .
	.venv-lint/bin/ruff format .

docs: .venv/.ready
	.venv/bin/python docs/tools/reference.py
	.venv/bin/mkdocs build

benchmark: .venv/.ready .venv-peers/.ready .venv-rejax/.ready
	.venv/bin/python benchmarks/speed.py --peers .venv-peers/bin/python \
		--rejax .venv-rejax/bin/python $(ARGS)

race: .venv/.ready .venv-peers/.ready
	.venv/bin/python benchmarks/race.py --peers .venv-peers/bin/python $(ARGS)

faults: .venv/.ready
	.venv/bin/python tests/campaign.py $(ARGS)

lock: .venv/.ready
	.venv/bin/uv pip compile --quiet --no-header --no-annotate pyproject.toml \
		$(addprefix --extra ,test notebook docs onnx atari dmc minigrid box2d fetch mpe minatar) \
		-o requirements/runtime.txt

.venv/bin/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 11))' 2>/dev/null || { \
		echo "rlhydra needs Python 3.11, the last that Reverb was built for, and '$(PYTHON)' is not it."; \
		echo "Install it (apt install python3.11-venv, uv python install 3.11, or"; \
		echo "conda create -n py311 python=3.11), then run: make setup PYTHON=/path/to/python3.11"; \
		exit 1; }
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet $$(grep '^uv==' requirements/runtime.txt)

# Without compiled bytecode, importing TensorFlow takes three times as long.
# MiniGrid's pygame-ce shares a folder with TF-Agents' pygame, so one of them must come last.
.venv/.ready: pyproject.toml requirements/runtime.txt | .venv/bin/uv
	.venv/bin/uv pip install --quiet --python .venv --compile-bytecode \
		-r requirements/runtime.txt --editable .
	.venv/bin/uv pip install --quiet --python .venv --no-deps --reinstall \
		$$(grep '^pygame-ce==' requirements/runtime.txt)
	@touch $@

# TF-Agents pins a typing-extensions that linters and peers cannot live with.
.venv-lint/.ready: requirements/lint.txt | .venv/bin/uv
	.venv/bin/uv venv --quiet --allow-existing --python .venv/bin/python .venv-lint
	.venv/bin/uv pip install --quiet --python .venv-lint -r $<
	@touch $@

.venv-newest/.ready .venv-rejax/.ready: BASE = .venv/bin/python
.venv-oldest/.ready: BASE = $(OLDEST_PYTHON)
.venv-newest/.ready .venv-oldest/.ready .venv-rejax/.ready: .venv-%/.ready: requirements/%-env.txt | .venv/.ready
	.venv/bin/uv venv --quiet --allow-existing --python $(BASE) $(@D)
	.venv/bin/uv pip install --quiet --python $(@D) --compile-bytecode -r $<
	@touch $@

# d3rlpy pins an older Gymnasium, which its offline training does not need.
.venv-peers/.ready: requirements/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet -r $<
	.venv-peers/bin/pip install --quiet --no-deps d3rlpy==2.8.1
	@touch $@
