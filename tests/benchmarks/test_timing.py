import re
from pathlib import Path

from benchmarks import timing
from benchmarks.commands import OUTPUT, command
from benchmarks.timing import Job, take_turns


def test_jobs_take_turns_in_empty_folders_and_one_that_fails_drops_out(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "MOST_ROUNDS", 3)
    log = tmp_path / "log"
    # `mkdir` fails on an output that an earlier run left.
    script = 'mkdir "$0" && printf "$1" >> "$2"'
    a, b, warm = (command("sh", "-c", script, OUTPUT, letter, log) for letter in "abw")
    runs = [a, b, command("sh", "-c", "kill -9 $PPID"), Path.read_text, command("no-such")]
    jobs = [Job(run, tmp_path / str(at) / "out", warm) for at, run in enumerate(runs)]
    timings = take_turns(jobs)
    assert re.fullmatch("w{5}(ab|ba){3}", log.read_text())
    assert [len(each.runs) for each in timings] == [3, 3, 0, 0, 0]
    failures = [each.failure.partition(":")[0] for each in timings]
    assert failures == ["", "", "crashed", "FileNotFoundError", "missing"]
