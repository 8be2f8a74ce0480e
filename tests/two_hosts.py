"""A second network namespace, joined to this one by a cable. Use inside a private namespace."""

import contextlib
import subprocess

HERE, THERE = "192.0.2.1", "192.0.2.2"
HERE_IPV6, THERE_IPV6 = "2001:db8::1", "2001:db8::2"


@contextlib.contextmanager
def second_host():
    """Yields the words that make a command run there."""
    with subprocess.Popen(["unshare", "-n", "sh", "-c", "echo; cat"], stdin=-1, stdout=-1) as other:
        other.stdout.readline()
        there = ["nsenter", "-t", str(other.pid), "-n"]
        for prefix, words in [
            ([], "link set lo up"),
            ([], f"link add here type veth peer name there netns {other.pid}"),
            ([], f"addr add {HERE}/24 dev here"),
            ([], "link set here up"),
            (there, f"addr add {THERE}/24 dev there"),
            (there, "link set there up"),
            ([], f"addr add {HERE_IPV6}/64 dev here nodad"),
            (there, f"addr add {THERE_IPV6}/64 dev there nodad"),
        ]:
            subprocess.run([*prefix, "ip", *words.split()], check=True)
        yield there
