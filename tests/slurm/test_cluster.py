"""Runs jobs on a real Slurm cluster.

Run as root: tests/slurm/cluster.sh pytest tests/slurm; MRSTREAM is the path of the binary.
"""

import base64
import json
import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

BINARY = Path(os.environ["MRSTREAM"])
CLUSTER = Path(os.environ["CLUSTER"])
EXAMPLES_DIRECTORY = Path(__file__).resolve().parents[2] / "examples-scripts"
SLURM_OPTIONS = f"--backend slurm --nodes 3 --work-dir shared/work --tmp-dir {CLUSTER}/local"
# Creates the file at-NODE. On n2 it then blocks until the file `go` exists or the node is killed.
BLOCKING_SCRIPT = "touch at-$SLURMD_NODENAME; while [ $SLURMD_NODENAME = n2 ] && [ ! -e go ]; do sleep .05; done; rev\n"


def run_shell(script, expected_status=0):
    result = subprocess.run(["bash", "-o", "pipefail", "-c", script], capture_output=True, text=True, timeout=600)
    assert result.returncode == expected_status, f"{script}\n{result.stdout[:2000]}\n{result.stderr}"
    return result


def start_mrstream(arguments):
    command = ["bash", "-c", f"exec mrstream {arguments}"]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def get_slurm_queue():
    return run_shell("squeue --noheader").stdout


def read_counter(name):
    groups = json.loads(Path("report.json").read_text())["counters"].values()
    return next(group[name] for group in groups if name in group)


def list_local_files(node):
    return os.listdir(f"/proc/{(CLUSTER / f'{node}.pid').read_text().strip()}/root{CLUSTER}/local")


@pytest.fixture(autouse=True)
def job_directory(tmp_path, monkeypatch):
    """Create the input. Teardown checks that the Slurm queue, work directory and node-local storage are empty."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{BINARY.parent}:{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("MRSTREAM_STATE_DIR", str(tmp_path / "state"))
    run_shell(f"seq 60000 > in; mkdir job; cat > job/stall.sh <<'END'\n{BLOCKING_SCRIPT}END")
    yield
    for node in ("n1", "n2", "n3"):
        if not (CLUSTER / f"{node}.pid").exists():
            run_shell(f"{CLUSTER}/start {node} < /dev/null > /dev/null 2>&1")
    wait_until(lambda: not get_slurm_queue() and run_shell("sinfo -h -p main -t idle -o %D").stdout == "3\n")
    wait_until(lambda: not list(tmp_path.glob("shared/work/.*")) and not list(tmp_path.glob(".mrstream*")))
    wait_until(lambda: not any(map(list_local_files, ("n1", "n2", "n3"))))


def test_examples_match_local_output():
    for example in sorted(path.name for path in EXAMPLES_DIRECTORY.iterdir() if path.is_dir()):
        command = run_shell(f"mrstream example {example}").stdout.strip()
        run_shell(f"{command} {SLURM_OPTIONS} | cmp - {example}/expected.txt")
    run_shell(f"salloc -N 2 --mem 400 bash -c 'mrstream -r :count {SLURM_OPTIONS} --report report.json in' > /dev/null")
    assert json.loads(Path("report.json").read_text())["memory"] == 100 << 20


@pytest.mark.parametrize(
    "job",
    [
        "-m rev -c cat -r uniq -R 7 --sort-by -k1,1nr --split-size 9K --memory 64K in -o",
        "-m rev -R 5 --total-order --split-size 50K --compress gzip in -o",
        "-m 'sed s/./\\&\\\\t/' -r :count --output-by-key -R 2 - < in -o",
        "-m rev -R 0 --lines-per-task 7000 in -o",
        "hadoop -files job/stall.sh#s -mapper rev -reducer 'sh -c \"cp s ${mapreduce_task_output_dir#file:}; cat\"' "
        "-input in -output",
        "madoop -mapper rev -reducer uniq -numReduceTasks 3 -input in -output",
    ],
)
def test_every_dialect_matches_local_output(job):
    run_shell(f"mrstream {job} here && mrstream {job} there {SLURM_OPTIONS} && diff -r here there")


def test_gigabyte_sort_matches_local_output():
    generator = random.Random(1)
    with open("big", "wb") as file:
        for _ in range(100):
            file.write(base64.encodebytes(generator.randbytes(7_410_000)))
    try:
        job = "mrstream -m cat -r cat -R 4 --total-order big"
        cluster_checksum = run_shell(f"{job} {SLURM_OPTIONS} --memory 200M --report report.json | cksum").stdout
        assert cluster_checksum == run_shell(f"{job} | cksum").stdout and int(cluster_checksum.split()[1]) > 10**9
        assert read_counter("Spills") > 0
    finally:
        os.remove("big")


def test_ten_thousand_tasks_fit_step_limit_and_write_one_run_each():
    # The cluster allows a job 20 steps.
    reducer = f"'wc -l; ls {CLUSTER}/memory/.mr*/ | grep -c run$'"
    options = SLURM_OPTIONS.replace("shared/work", f"{CLUSTER}/memory")
    output = run_shell(f"mrstream --lines-per-task 6 -r {reducer} -R 2 {options} in").stdout
    assert output.split() == ["30000", "10000"] * 2


@pytest.mark.parametrize("job", ["-m job/stall.sh --split-size 30K", "-r job/stall.sh -R 6"])
@pytest.mark.parametrize("failure_mode", ["crash", "zombie"])
def test_output_is_exact_after_node_loss(job, failure_mode):
    running_job = start_mrstream(f"{job} {SLURM_OPTIONS} --attempts 1 in")
    wait_until(Path("at-n2").exists)
    # If only slurmd is killed, the node's attempts keep running concurrently with their replacements.
    kill_slurmd = f"kill -KILL $(cat {CLUSTER}/n2.pid); rm {CLUSTER}/n2.pid"
    run_shell(f"{CLUSTER}/crash n2" if failure_mode == "crash" else kill_slurmd)
    wait_until(lambda: "was lost" in Path("state/jobs/1.jsonl").read_text())
    Path("go").touch()
    output, stderr = running_job.communicate()
    assert output == run_shell(f"SLURMD_NODENAME=here mrstream {job} in").stdout and running_job.returncode == 0
    assert "the node n2 was lost" in stderr and "the node n2 was lost" in run_shell("mrstream jobs 1").stdout


def test_slow_task_gets_speculative_attempt():
    job = "-m job/stall.sh --split-size 60K in"
    output = run_shell(f"mrstream {job} {SLURM_OPTIONS} --speculate --report report.json").stdout
    assert output == run_shell(f"SLURMD_NODENAME=here mrstream {job}").stdout
    assert read_counter("Launched map tasks") > 6 and read_counter("Map input records") == 60000


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGKILL])
def test_signal_cleans_up_running_and_pending_jobs(signal_number):
    running_job = start_mrstream(f"-m job/stall.sh --split-size 30K -o out {SLURM_OPTIONS} in")
    wait_until(Path("at-n2").exists)
    running_job.send_signal(signal_number)
    assert running_job.wait() == -signal_number and not Path("out").exists()

    pending_job = start_mrstream(f"{SLURM_OPTIONS} --slurm-arg '-p closed' in")
    assert "is pending (PartitionDown)" in pending_job.stderr.readline()
    wait_until(lambda: "PartitionDown" in run_shell("mrstream jobs last").stdout)
    pending_job.send_signal(signal_number)
    assert pending_job.wait() == -signal_number


def test_failure_report_names_bad_record_and_node():
    mapper = """'awk "/^41234$/ { print \\"bad\\" > \\"/dev/stderr\\"; exit 3 }"'"""
    stderr = run_shell(f"mrstream -m {mapper} --split-size 30K {SLURM_OPTIONS} in", 1).stderr
    assert "in:41234" in stderr and "attempt 4 on n" in stderr and stderr.count("retrying") == 3
    assert " on n" in run_shell("mrstream logs last").stdout


def test_checkpoint_resumes_after_allocation_is_cancelled():
    job = "-m job/stall.sh --split-size 30K in"
    command = f"mrstream {job} {SLURM_OPTIONS} --checkpoint ck --report report.json -o out"
    slurm_job_id = run_shell(f"sbatch --parsable --no-kill -N 3 --exclusive --wrap '{command}'").stdout.strip()
    wait_until(lambda: len(list(Path("ck").glob("jobs/job/*.manifest"))) == 10)
    run_shell(f"scancel {slurm_job_id}")
    wait_until(lambda: not get_slurm_queue())
    run_shell(f"test ! -e out && touch go && {command} && SLURMD_NODENAME=here mrstream {job} | cmp - out/part-00000")
    assert read_counter("Reused map tasks") == 10


def test_error_names_path_that_is_missing_or_different_on_nodes():
    unshared = CLUSTER / "unshared"
    run_shell(f"cp in job/stall.sh {BINARY} {unshared}")
    for command, expected_message in [
        (f"mrstream {SLURM_OPTIONS} {unshared}/in", f"cannot access the input {unshared}/in"),
        (f"mrstream {SLURM_OPTIONS} -r {unshared}/stall.sh in", f"{unshared}/stall.sh"),
        (
            f"mrstream --backend slurm --work-dir {unshared}/work in",
            f"cannot access the work directory {unshared}/work",
        ),
        (f"{unshared}/mrstream {SLURM_OPTIONS} in", f"cannot run {unshared}/mrstream"),
    ]:
        assert expected_message in run_shell(command, 2).stderr
    stderr = run_shell(f"mrstream {SLURM_OPTIONS} --slurm-arg=--partition=none in", 1).stderr
    assert "invalid partition" in stderr.lower()
    run_shell(f"salloc -N 3 srun sh -c 'echo echo old > {CLUSTER}/local/m.sh'; echo echo new > {CLUSTER}/local/m.sh")
    stderr = run_shell(f"mrstream {SLURM_OPTIONS} -m {CLUSTER}/local/m.sh in", 2).stderr
    run_shell(f"salloc -N 3 srun rm {CLUSTER}/local/m.sh; rm {CLUSTER}/local/m.sh")
    assert "has a different copy of the script" in stderr
    run_shell(f"mrstream {SLURM_OPTIONS} -R 0 /dev/stdin < in | cmp - in")


def test_failing_node_is_excluded():
    stderr = run_shell(f"""mrstream -m 'test $SLURMD_NODENAME != n1 && sleep 0.2 && cat' -R 0 --lines-per-task 3000 \\
                  --attempts 2 {SLURM_OPTIONS} in | cmp - in""").stderr
    assert "excluding node n1" in stderr


def test_cancelled_allocation_is_not_reported_as_node_or_script_failure():
    running_job = start_mrstream(f"-m job/stall.sh --split-size 30K --attempts 1 {SLURM_OPTIONS} in")
    wait_until(Path("at-n2").exists)
    run_shell("scancel --name mrstream")
    stderr = running_job.communicate()[1]
    assert "Slurm terminated job" in stderr and "was lost" not in stderr and "the mapper" not in stderr


def test_nodes_validate_splits_and_fall_back_to_the_unsplit_input():
    run_shell("(echo id1; seq 400000) > table")
    job = f"mrstream {SLURM_OPTIONS} --report report.json -r 'wc -l'"
    for table in ("table", "< table"):
        assert run_shell(f"{job} -m 'tail -n +2' {table}").stdout == "400000\n"
        assert json.loads(Path("report.json").read_text())["splits"][0]["header_lines"] == 1
        assert read_counter("Launched map tasks") > 1
    assert run_shell(f"{job} -m 'head -n 200000' table").stdout == "200000\n"
    Path("job/late.awk").write_text('$1 == 300001 { print > "rejects"; next } { print }')
    assert run_shell(f"{job} -m job/late.awk table").stdout == "400000\n"
    assert Path("rejects").read_text() == "300001\n"
