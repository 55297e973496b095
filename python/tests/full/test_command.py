import subprocess
import sysconfig
from pathlib import Path

from support import PATIENCE

from tripword import Breaker


def command(*args):
    script = Path(sysconfig.get_path("scripts")) / "tripword"
    return subprocess.run([script, *args], capture_output=True, text=True, timeout=PATIENCE)


def test_the_installed_command_steers_a_python_breaker(tmp_path):
    breaker = Breaker("supplier", scope="host", store=tmp_path)
    assert command("force-open", "supplier", "--store", tmp_path).returncode == 0
    assert breaker.state == "forced_open"
    assert "forced_open" in command("status", "--store", tmp_path).stdout
    assert command("--no-such-option").returncode == 2
