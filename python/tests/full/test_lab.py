from test_command import command


def test_the_installed_lab_logs_nothing_of_what_it_simulates():
    done = command("lab", "--arrivals", "50", "--service", "99", "--outage", "2..6", "--breaker")
    assert (done.returncode, done.stderr) == (0, "")
    assert "open" in done.stdout
