#!/usr/bin/env python3
"""Measure what has no shell baseline: scaling, peak memory, and the overhead of steps, checkpoints and history."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import datasets
from yardstick import MB, WORKLOADS, build_mrstream_command, build_script_command, time_command


def time_commands(commands, run_count, temp_directory):
    """Return the median seconds of each of `commands`, by name, over `run_count` interleaved runs."""
    timings = {name: [] for name in commands}
    for _ in range(run_count):
        for name, command in commands.items():
            shutil.rmtree(temp_directory / "ck", ignore_errors=True)
            timings[name].append(time_command(command, temp_directory / "actual"))
    return {name: statistics.median(seconds) for name, seconds in timings.items()}


def profile_job(arguments, temp_directory):
    """Return the elapsed seconds and mrstream's peak resident memory in MiB, excluding child processes."""
    start_time = time.perf_counter()
    peak_kib = 0
    process = subprocess.Popen(
        [*arguments, "-q", "--no-history", "--tmp-dir", temp_directory], stdout=subprocess.DEVNULL
    )
    while process.poll() is None:
        for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
            if line.startswith("VmHWM"):
                peak_kib = max(peak_kib, int(line.split()[1]))
        time.sleep(0.005)
    if process.returncode:
        sys.exit(f"{arguments} failed with exit status {process.returncode}")
    return time.perf_counter() - start_time, peak_kib / 1024


def measure_growth(args, temp_directory):
    print("job      MB  seconds  growth  peak MiB   (--memory 256M)")
    word_count_options = ["-m", build_script_command("words.awk"), "-r", build_script_command("sum.awk")]
    jobs = [
        ("sort", datasets.generate_records, ["-m", "cat", "-r", "cat"], 10_000),
        ("words", datasets.generate_prose, word_count_options, 1000),
    ]
    for name, generator, options, max_size_mb in jobs:
        previous_seconds = None
        for size_mb in (max_size_mb // 100, max_size_mb // 10, max_size_mb):
            input_path = datasets.materialise_dataset(generator, size_mb * MB, 1, args.cache)
            arguments = [args.bin, *options, "--memory", "256M", input_path]
            samples = [profile_job(arguments, temp_directory) for _ in range(3)]
            median_seconds = statistics.median(seconds for seconds, _ in samples)
            peak_mib = max(peak for _, peak in samples)
            growth = f"{median_seconds / previous_seconds:.1f}x" if previous_seconds else ""
            print(f"{name:5}{size_mb:6}{median_seconds:9.2f}{growth:>8}{peak_mib:10.0f}")
            previous_seconds = median_seconds


def measure_memory(args, temp_directory):
    print("peak MiB on 1 GB under --memory 16M, 100M")
    input_path = datasets.materialise_dataset(datasets.generate_records, 1000 * MB, 1, args.cache)
    jobs = {
        "random keys": [],
        "random keys, -j 64": ["-j", "64"],
        "one key": ["-m", "sed 's/^/key\\t/'"],
        "--sort-by, combiner": ["--sort-by=-k1,1r", "-c", "cat"],
        "-R 64, zstd output": ["-R", "64", "--compress", "zstd"],
        "-r :count": ["-r", ":count"],
    }
    for name, options in jobs.items():
        columns = []
        for budget in ("16M", "100M"):
            _, peak_mib = profile_job([args.bin, *options, "--memory", budget, input_path], temp_directory)
            columns.append(f"{peak_mib:5.0f}")
        print(f"{name:22}", *columns)


def measure_features(args, temp_directory):
    large_input = datasets.materialise_dataset(datasets.generate_prose, 60 * MB, 1, args.cache)
    small_input = datasets.materialise_dataset(datasets.generate_prose, 20_000, 1, args.cache)
    job = f'{args.bin} -q -m "{build_script_command("words.awk")}" -r "{build_script_command("sum.awk")}"'
    variants = {"plain": "", "--no-history": "--no-history", "--checkpoint": f"--checkpoint {temp_directory}/ck"}
    for input_path, run_count in ((large_input, 9), (small_input, 200)):
        commands = {name: f"{job} {options} {input_path}" for name, options in variants.items()}
        medians = time_commands(commands, run_count, temp_directory)
        columns = (f"{name} {seconds:.4f} s;" for name, seconds in medians.items())
        print(f"words-awk on {input_path.stat().st_size} bytes:", *columns)
    (temp_directory / "line").write_text("a\t1\n")
    pipeline = '[steps.again]\ninput = "@previous"\nrepeat = { start = "line", times = 200 }\n'
    (temp_directory / "loop.toml").write_text(pipeline)
    seconds = time_commands({"loop": f"{args.bin} run {temp_directory}/loop.toml -q"}, 5, temp_directory)["loop"]
    print(f"a round without scripts: {seconds / 200 * 1000:.1f} ms")


def measure_tracing(args, temp_directory):
    """Time each yardstick row with and without split validation, and a checkpoint with and without tracing."""
    for workload in WORKLOADS:
        input_path = datasets.materialise_dataset(workload.generator, workload.input_bytes, 1, args.cache)
        variants = {"default": "", "--force-split": "--force-split --header none"}
        if workload.name == "words-python":
            variants["--checkpoint"] = f"--checkpoint {temp_directory}/ck"
            variants["--checkpoint untraced"] = f"{variants['--checkpoint']} --no-ptrace --assume-hermetic"
        job = build_mrstream_command(workload, input_path, temp_directory, args.bin)
        commands = {name: f"{job} {options}" for name, options in variants.items()}
        if args.previous_bin:
            commands["previous"] = build_mrstream_command(workload, input_path, temp_directory, args.previous_bin)
        medians = time_commands(commands, 5 if workload.input_bytes > MB else 50, temp_directory)
        print(f"{workload.name:14}", *(f"{name} {seconds:.3f} s;" for name, seconds in medians.items()), flush=True)


def measure_tracker(args, temp_directory):
    time_command(f"for _ in $(seq 999); do echo a | {args.bin} -q; done", temp_directory / "actual")
    time_command(f"seq 10000 | {args.bin} -q -m cat --lines-per-task 1", temp_directory / "actual")
    commands = {subcommand: f"{args.bin} {subcommand}" for subcommand in ("jobs", "jobs last")}
    for name, seconds in time_commands(commands, 5, temp_directory).items():
        print(f"1,000 jobs, the last of 10,000 tasks: mrstream {name}: {seconds:.3f} s")
    from playwright.sync_api import sync_playwright

    environment = {"MRSTREAM_STATE_DIR": str(temp_directory / "state")}
    with subprocess.Popen([args.bin, "ui"], env=environment, stdout=subprocess.PIPE, text=True) as server:
        try:
            with sync_playwright() as playwright:
                page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
                url = server.stdout.readline().strip()
                start_time = time.perf_counter()
                page.goto(url)
                link = page.locator("tbody a").first
                link.wait_for()
                list_loaded_time = time.perf_counter()
                link.click()
                page.get_by_text("map-0").first.wait_for()
                job_seconds = time.perf_counter() - list_loaded_time
                print(f"in Chromium: the list {list_loaded_time - start_time:.2f} s, that job {job_seconds:.2f} s")
        finally:
            server.terminate()


def main():
    benchmarks = {
        "growth": measure_growth,
        "memory": measure_memory,
        "features": measure_features,
        "tracing": measure_tracing,
        "tracker": measure_tracker,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", required=True, help="a release build of mrstream")
    parser.add_argument("--previous-bin", help="another release build, which the tracing benchmark also times")
    parser.add_argument("--only", nargs="+", choices=benchmarks, default=benchmarks, help="growth needs 25 GB of disk")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "mrstream-yardstick")
    args = parser.parse_args()
    args.cache.mkdir(parents=True, exist_ok=True)
    for name in args.only:
        with tempfile.TemporaryDirectory() as temp_name:
            benchmarks[name](args, Path(temp_name))


if __name__ == "__main__":
    main()
