"""Checks the shims against the real mrjob and madoop.

Run with pytest, in a Python that has both installed; MRSTREAM is the path of the binary.
"""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

TEST_DIRECTORY = Path(__file__).resolve().parent
WORDCOUNT_DIRECTORY = TEST_DIRECTORY.parents[1] / "examples-scripts" / "wordcount"
REAL_MADOOP = Path(sys.executable).with_name("madoop")


@pytest.fixture
def hadoop_home(tmp_path, monkeypatch):
    subprocess.run([os.environ["MRSTREAM"], "shims", tmp_path / "home"], check=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HADOOP_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("MRSTREAM_HDFS_ROOT", str(tmp_path / "hdfs"))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    rng = random.Random(1)
    words = ["".join(rng.choices("abcdeé", k=rng.randint(1, 4))) for _ in range(300)]
    Path("in").mkdir()
    for name in ("a.txt", "b.txt"):
        Path("in", name).write_text("".join(" ".join(rng.choices(words, k=8)) + "\n" for _ in range(500)))
    return tmp_path / "home"


def test_mrjob_hadoop_runner_matches_inline_runner(hadoop_home):
    def run_mrjob(runner):
        command = [sys.executable, TEST_DIRECTORY / "word_ranks.py", "-r", runner, "in/a.txt", "in/b.txt"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert result.returncode == 0, result.stderr
        counters = [
            line.strip() for line in result.stderr.splitlines() if "lines=" in line or "distinct words=" in line
        ]
        return sorted(result.stdout.splitlines()), sorted(counters)

    inline_result = run_mrjob("inline")
    assert len(inline_result[0]) == 6 and "lines=1000" in inline_result[1]
    assert run_mrjob("hadoop") == inline_result
    assert not [path for path in Path("hdfs").rglob("*") if path.is_file()]


def write_script(name, body):
    Path(name).write_text(f"#!/bin/sh\n{body}\n")
    Path(name).chmod(0o755)
    return f"./{name}"


@pytest.mark.parametrize("reducer_count", ["1", "4", "7", "500"])
@pytest.mark.parametrize("job", ["wordcount", "identity", "per-task", "partitioner"])
def test_madoop_shim_writes_same_parts_as_madoop(hadoop_home, job, reducer_count):
    Path("in/odd").write_bytes(b"a\na\t\na\t1\na\t1\t2\r\nb c\r\n\n\tv\n\xef\xbb\xbfa\x01\t1\n")
    Path("in/.hidden").write_text("h\t1\n")
    Path("in/empty").touch()
    Path("in/sub").mkdir()
    cat = write_script("my cat", "cat")
    mapper, reducer, extra_options = {
        "wordcount": (
            WORDCOUNT_DIRECTORY / "map.py",
            write_script("sum", f"exec awk -f '{WORDCOUNT_DIRECTORY}/reduce.awk'"),
            [],
        ),
        "identity": (cat, cat, []),
        "per-task": (write_script("bytes", "wc -c"), write_script("count", "cat; printf end"), []),
        "partitioner": (
            cat,
            cat,
            ["-partitioner", write_script("by-length", "awk -v n=$1 '{ print length($1) * 3 % n }'")],
        ),
    }[job]

    def run_madoop(madoop, output_directory):
        options = ["-input", "in", "-output", output_directory, "-mapper", mapper, "-reducer", reducer]
        subprocess.run([madoop, "jar", "x.jar", *options, "-numReduceTasks", reducer_count, *extra_options], check=True)
        return {path.name: path.read_bytes() for path in Path(output_directory).iterdir()}

    expected_parts = run_madoop(REAL_MADOOP, "theirs")
    assert expected_parts and run_madoop(hadoop_home / "bin" / "madoop", "ours") == expected_parts
