"""Tokens and private files stay out of all that is stored, shown and compared."""

import io
import json
import stat
import subprocess
import zipfile
from pathlib import Path

import pytest
from forked import forked, forked_succeeds
from support import NUMPY, OWN_ENV, cli, command, configure, tiny, tiny_sweep, train
from undrawn import undrawn

import rlhydra
from rlhydra import redaction
from rlhydra.config.changes import check_resumable, identity
from rlhydra.config.parsing import to_plain
from rlhydra.errors import ConfigError
from rlhydra.runs.directory import RunDirectory
from rlhydra.runs.private_files import without_secrets
from rlhydra.runs.snapshot import Snapshot
from rlhydra.runs.sources import Sources
from rlhydra.runs.sweep import runs_in
from rlhydra.system.processes import python_command

TOKEN, IN_FILE, TYPED = "tok-7f3a91c2e8", "file-55d0b6a1c9", "typed-0c41d9e7"
REFERENCE = "env.kwargs.token=${oc.env:SIM_TOKEN}"
SIMULATOR = """
import json, logging, os, sys, toy_envs
from pathlib import Path
LOGIN = json.loads((Path(__file__).parent / "credentials.json").read_text())["login"]
class Own(toy_envs.Drift):
    def __init__(self, token, api_key=None, fails=False):
        assert token == os.environ["SIM_TOKEN"]
        print("Connecting with", token, api_key)
        print("Connecting with", token, api_key, file=sys.stderr)
        logging.getLogger("simulator").warning("Connected with %s %s", token, api_key)
        self.refusal = fails and f"401 for {token} and {api_key}"
        super().__init__()
    def step(self, action):
        if self.refusal and self.lifetime > 120:
            raise RuntimeError(self.refusal)
        return super().step(action)
"""


@pytest.fixture(autouse=True)
def simulator(monkeypatch, tmp_path):
    monkeypatch.setenv("SIM_TOKEN", TOKEN)
    monkeypatch.syspath_prepend(tmp_path)
    write({"own_env.py": SIMULATOR, "credentials.json": json.dumps({"login": IN_FILE})})
    Path("credentials.json").chmod(0o600)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def holders(secret, *folders):
    """The files that have it, or whose archive does."""

    def has(content):
        if zipfile.is_zipfile(io.BytesIO(content)):
            with zipfile.ZipFile(io.BytesIO(content)) as archive:
                return any(has(archive.read(name)) for name in archive.namelist())
        return secret.encode() in content

    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    return {path.absolute() for path in files if has(path.read_bytes()) or secret in str(path)}


def is_private(path):
    return stat.S_IMODE(path.stat().st_mode) == 0o600


def test_no_byte_of_a_sweep_its_report_an_export_or_wandb_has_a_secret(capfd):
    words = [*OWN_ENV, REFERENCE, f"env.kwargs.api_key={TYPED}", "train.env_steps=200"]
    logged = ["logging.wandb.project=p", "logging.wandb.mode=offline", "compute=local"]
    done = command(*tiny_sweep(*NUMPY, *words, *logged, "seed=0,1"))
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("credentials.json") == done.stdout.count("env.kwargs.api_key.") == 1
    first, second = runs_in(Path("sweep"))
    assert list(first.path.glob("wandb/offline-run-*/*.wandb"))
    assert "Connecting with *** ***" in first.worker_log(0).read_text()
    real = RunDirectory("real")  # with TensorBoard's files, and a policy to export
    printed = done.stdout + done.stderr + forked_succeeds(*tiny(*words, "run_dir=real"))
    for words in (
        ["report", "sweep", "real", "--out", "made/report"],
        ["export", real.path, "--out", "made/export"],
        ["collect", real.path, "--steps", "50", "--out", "made/data-v0"],
        ["evaluate", real.path, "--json", f"env.kwargs.api_key={TYPED}"],
        ["diff", first.path, real.path],
    ):
        assert cli(*words) == 0
        printed += "".join(
            line for line in "".join(capfd.readouterr()).splitlines() if "Connect" not in line
        )
    everything = ("sweep", "real", "made")
    assert not holders(TOKEN, *everything) and not holders(IN_FILE, *everything)
    assert holders(TYPED, *everything) == {run.config_file for run in (first, second, real)}
    assert is_private(first.config_file)
    assert not any(secret in printed for secret in (TOKEN, IN_FILE, TYPED))


def test_a_failure_shows_no_secret_and_a_new_token_resumes_the_run():
    words = tiny(*NUMPY, *OWN_ENV, REFERENCE, "env.kwargs.api_key=abc", "env.kwargs.fails=true")
    done = command(*words)
    assert done.returncode == 1 and "401 for *** and ***" in done.stderr
    assert TOKEN not in done.stdout + done.stderr and not holders(TOKEN, "run")
    assert "401 for *** and ***" in Path("run/run.json").read_text()
    write({"own_env.py": SIMULATOR.replace("> 120", "> 1e9")})
    again = command(*(text.replace("=abc", "=new") for text in words), SIM_TOKEN="another-token")
    assert again.returncode == 0, again.stderr


@undrawn
def test_seeds_with_different_tokens_are_one_group(monkeypatch):
    for seed in (0, 1):
        monkeypatch.setenv("SIM_TOKEN", f"{TOKEN}{seed}")
        words = [f"env.kwargs.api_key={TYPED}{seed}", f"seed={seed}", f"run_dir=runs/{seed}"]
        train(*NUMPY, *OWN_ENV, REFERENCE, *words, "train.env_steps=120")
    assert len(rlhydra.report("runs").tables["summary"]) == 1
    assert not holders(TYPED, "runs/report")
    monkeypatch.delenv("SIM_TOKEN")
    with pytest.raises(ConfigError, match="environment variable SIM_TOKEN, which is not set"):
        train(*OWN_ENV, "env.kwargs.token=\\${oc.env:SIM_TOKEN}")


@pytest.mark.parametrize(
    ("override", "stored", "shown"),
    [
        (REFERENCE, "${oc.env:SIM_TOKEN}", "***"),
        ("env.kwargs.x=${oc.env:SIM_TOKEN}", "${oc.env:SIM_TOKEN}", "***"),
        ("env.kwargs.x=${oc.env:SIM_TOKEN,none}", "${oc.env:SIM_TOKEN}", "***"),
        ("env.kwargs.x='a/${oc.env:SIM_TOKEN}/b'", "a/${oc.env:SIM_TOKEN}/b", "a/***/b"),
        ("env.kwargs.password=${oc.env:PLAIN}", "${oc.env:PLAIN}", "***"),
        ("env.kwargs.token=${oc.env:UNSET_TOKEN,null}", None, None),
        ("env.kwargs.x=${oc.env:PLAIN}", "plain", "plain"),
        ("env.kwargs.apiKey=123456789", 123456789, "***"),
        ("env.kwargs.credentials={user:me}", {"user": "me"}, {"user": "***"}),
        ("env.kwargs.x='db://me:pw@host/a'", "db://me:pw@host/a", "db://me:***@host/a"),
        ("env.kwargs.x='a?v=1&token=t&w=2'", "a?v=1&token=t&w=2", "a?v=1&token=***&w=2"),
        *((f"env.kwargs.{key}=a", "a", "a") for key in ("obs_key", "eos_token", "token_file")),
        ("env.kwargs.secret=7", 7, 7),
        ("env.kwargs.auth=none", "none", "none"),
        ("env.kwargs.x='db://me:a@b@host'", "db://me:a@b@host", "db://me:***@host"),
        ("env.kwargs.x='sim --token t --n 2'", "sim --token t --n 2", "sim --token *** --n 2"),
        ("env.kwargs.x=['--password',p,q]", ["--password", "p", "q"], ["--password", "***", "q"]),
    ],
)
def test_what_counts_as_a_secret(override, stored, shown, monkeypatch):
    monkeypatch.setenv("PLAIN", "plain")
    values = to_plain(configure(override))
    assert list(values["env"]["kwargs"].values()) == [stored]
    assert list(redaction.masked(values)["env"]["kwargs"].values()) == [shown]


def test_a_copy_of_a_typed_secret_is_one_too():
    def config(key):
        return configure(f"env.kwargs.api_key={key}", "env.kwargs.url=https://h/${.api_key}")

    values = to_plain(config(TYPED))
    assert redaction.masked(values)["env"]["kwargs"]["url"] == "https://h/***"
    assert redaction.shareable(values)["env"]["kwargs"] == {"api_key": "???", "url": "???"}
    assert identity(config(TYPED)) == identity(config("abc"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("env.kwargs.x=${oc.env:NO_TOKEN}", "^env.kwargs.x: the environment variable NO_TOKEN is"),
        (f"env.kwargs.x=${{oc.env:NO_TOKEN,{TYPED}}}", "its default would be stored"),
        ("redact.also=[env.kwargs.logn]", "redact.also: env.kwargs.logn: no such key"),
        (f"env.kwargs.token=a,{TYPED}", "Ambiguous"),
    ],
)
def test_what_would_leak_is_refused(override, message):
    with pytest.raises(ConfigError, match=message) as refusal:
        configure(override)
    assert TYPED not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.py", 'token = os.environ.get("SIM_TOKEN", "{}")'),
        ("a.py", 'API_KEY = (\n    "{}"\n)'),
        ("a.py", 'connect(password="{}")'),
        ("a.py", 'URL = "db://me:{}@host"'),
        ("a.xml", "<password>{}</password>"),
        ("a.toml", 'client_secret = "{}"'),
    ],
)
def test_a_secret_in_a_file_is_found(name, text):
    assert without_secrets(name, text.format(IN_FILE).encode()) == text.format("***").encode()


def test_the_user_can_say_what_is_one():
    def differ(*words):
        one, other = (configure(f"env.kwargs.{words[0]}={v}", *words[1:]) for v in ("ab", "cd"))
        return identity(one) != identity(other)

    assert differ("login") and not differ("login", "redact.also=[env.kwargs.login]")
    assert not differ("secret") and differ("secret", "redact.never=[env.kwargs.secret]")
    with pytest.raises(ConfigError, match=r"env.label: SIM_TOKEN .* redact.never=\[SIM_TOKEN\]"):
        configure("env.label=${oc.env:SIM_TOKEN}")
    assert configure("env.label=${oc.env:SIM_TOKEN}", "redact.never=[SIM_TOKEN]").env.label == TOKEN


def test_a_jobs_script_reads_the_variable_itself():
    config = configure("compute=slurm", "compute.setup=['login ${oc.env:SIM_TOKEN}']")
    assert config.compute.setup == ["login ${SIM_TOKEN}"]


def test_refusals_show_no_secret():
    with pytest.raises(ConfigError, match=r"api_key=\*\*\*: not a valid override") as refusal:
        configure(f"env.kwargs.api_key={TYPED}(=")
    assert TYPED not in str(refusal.value)
    with pytest.raises(ConfigError, match=r"api_key: unset -> \*\*\*"):
        check_resumable(configure(), configure(f"env.kwargs.api_key={TYPED}"))
    done = forked(*tiny_sweep(*OWN_ENV, f"env.kwargs.token={TYPED},{TOKEN}"))
    assert done.returncode == 2 and "redact.never=[env.kwargs.token]" in done.stderr
    assert TYPED not in done.stderr and not Path("sweep").exists()


PACKAGE = {
    ".gitignore": "machine.py\n",
    "lab/__init__.py": "FILES = __file__, 'rig.yaml', 'own.json', 'a.json'",
    "lab/local_secrets.py": f"VALUE = {IN_FILE!r}",
    "lab/machine.py": f"VALUE = {IN_FILE!r}",
    "lab/client.py": f"API_KEY = {IN_FILE!r}\nGAIN = 1",
    "lab/rig.yaml": f"password: {IN_FILE}",
    "lab/own.json": json.dumps(IN_FILE),
    "lab/a.json": '{"token": "${SIM_TOKEN}"}',
    "lab/secret_room.py": "import os\ntoken = os.environ['SIM_TOKEN']\nMY_TOKEN = 'SIM_TOKEN'",
    "../outside/shared.py": f"VALUE = {IN_FILE!r}",
}


def stored_package():
    sources = Sources([str(Path.cwd())]).add({"_target_": "lab.Task"})
    return sources, Snapshot.store(sources, Path("runs").absolute())


@pytest.fixture
def package(monkeypatch):
    Path("project").mkdir()
    monkeypatch.chdir("project")
    write(PACKAGE)
    subprocess.run(["git", "init", "--quiet"], check=True)
    Path("lab/own.json").chmod(0o600)
    Path("lab/shared.py").symlink_to("../../outside/shared.py")
    Path("lab/vendor").symlink_to("../../outside")


def test_private_files_are_named_once_and_read_where_they_are(package, capsys):
    _, snapshot = stored_package()
    stored_package()
    assert not holders(IN_FILE, "runs")
    assert set(snapshot.files_of("lab/")) == {"lab/__init__.py", "lab/secret_room.py"}
    assert snapshot.files_of("lab/a.json")
    said = capsys.readouterr().out
    for name in ("local_secrets.py", "machine.py", "client.py", "rig.yaml", "own.json"):
        assert said.count(f"lab/{name} (") == 1
    assert "lab/shared.py (a link out" in said and "lab/vendor/shared.py (a link out" in said
    with snapshot.unpacked() as mirror:
        program = "from lab import local_secrets as a, machine as b, shared as c, client\n"
        program += "from lab.vendor import shared as d\nprint(a.VALUE, b.VALUE, c.VALUE, d.VALUE)"
        line = python_command("show", [], [*mirror.search_path(), "../outside"])
        write({"../outside/show.py": program})
        done = subprocess.run(line, capture_output=True, text=True)
    assert done.stdout.split() == [IN_FILE] * 4, done.stderr


def test_a_new_secret_is_no_change_of_code_but_an_edit_beside_it_is(package):
    before = stored_package()[0].digests
    rotated = ("lab/local_secrets.py", "lab/client.py", "lab/rig.yaml")
    write({name: PACKAGE[name].replace(IN_FILE, TOKEN) for name in rotated})
    assert stored_package()[0].digests == before
    write({"lab/client.py": PACKAGE["lab/client.py"].replace("GAIN = 1", "GAIN = 2")})
    assert stored_package()[0].digests["lab/"] != before["lab/"]


def test_a_snapshot_of_a_private_module_is_private_and_an_ignored_project_is_stored(package):
    Path("lab/__init__.py").chmod(0o600)
    Path(".git").rename("../.git")
    write({".gitignore": "", "../.gitignore": "project/"})
    _, snapshot = stored_package()
    assert is_private(snapshot.file) and "lab/machine.py" in snapshot.files_of("lab/")
