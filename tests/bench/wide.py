#!/usr/bin/env python3
"""Benchmark every feature and interface against the fastest shell pipeline, and list the rows by ascending speed-up.

The baselines are those of yardstick.py, and must write the same lines. Where no shell tool does all
of the work, as with partitioning, the baseline does less.
"""

import json
import shlex
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import datasets
from yardstick import (
    CORE_COUNT,
    MB,
    SCRIPTS_DIRECTORY,
    Workload,
    build_baseline_commands,
    build_script_command,
    build_split_commands,
    create_argument_parser,
    time_command,
)


@dataclass(frozen=True)
class Row(Workload):
    """A workload, with the shell fragments that adapt the baselines to it."""

    options: str = ""  # Passed to mrstream only.
    interface: str = "native"
    setup_command: str = ""  # Converts the dataset $IN into $OUT, the input of every variant.
    suffix: str = ".txt"
    read_command: str = ""  # Prints the lines of the input $IN for the baselines.
    input_filter: str = ""  # Precedes the mapper in the baselines.
    output_filter: str = ""  # Follows the reducer in the baselines.
    baseline_command: str = ""  # Replaces the default baselines, unless `options` starts with -r.
    normalize_command: str = "cat"  # Filters each output before its checksum is compared.


class Measurement(NamedTuple):
    """The median times of a row's fastest baseline and of mrstream."""

    baseline_name: str
    baseline_seconds: float
    mrstream_seconds: float


def create_sort_row(name, generator=datasets.generate_records, input_bytes=300 * MB, **fields):
    return Row(name, generator, input_bytes, "cat", "cat", **fields)


def create_word_count_row(name, input_bytes=40 * MB, **fields):
    return Row(name, datasets.generate_prose, input_bytes, "words.awk", "sum.awk", **fields)


TYPED_BYTES_SCRIPT = f"{sys.executable} {SCRIPTS_DIRECTORY}/typed.py"
MULTI_FIELD_KEYS = "-k2,2 -k3,3r -k4,4n -k1,1nr"
CSV_MAPPER = """awk -F, '{ print $1 "\\t" $2 }'"""
SECONDARY_SORT = Row("", datasets.generate_requests, 150 * MB, "latency.awk", "slowest.awk", sort_keys="-k1,1 -k2,2nr")
# One sorted stream per core. Like mrstream, it starts one mapper per file.
SORTED_STREAM = (
    f"<(ls $IN/* | split -n r/%d/{CORE_COUNT} | xargs -n 1 {build_script_command('words.awk')} | sort -S 1G)"
)
SORTED_STREAMS = " ".join(SORTED_STREAM % (core_index + 1) for core_index in range(CORE_COUNT))
PER_FILE_BASELINE = f"sort -m {SORTED_STREAMS} | {build_script_command('sum.awk')}"
KEY_FIELD_PROPERTIES = [
    "-Dstream.num.map.output.key.fields=2",
    "-Dmapreduce.job.output.key.comparator.class=org.apache.hadoop.mapred.lib.KeyFieldBasedComparator",
]
SPLIT_INTO_FILES = "mkdir $OUT; split -a4 -n l/5000 $IN $OUT/"
INTERFACES = ("native", "stdin", "hadoop", "madoop", "pipeline")
HASH_SUM = """awk -F '\\t' '{ s[$1] += $2 } END { for (k in s) print k "\\t" s[k] }'"""

ROWS = [
    create_sort_row("sorted", setup_command="sort $IN >$OUT"),
    create_sort_row("reversed", setup_command="sort -r $IN >$OUT"),
    create_sort_row("hot-key", datasets.generate_skewed_keys),
    create_sort_row("short-keys", datasets.generate_short_keys, 100 * MB),
    create_sort_row("short-keys-spill", datasets.generate_short_keys, 100 * MB, memory_mb=32),
    create_sort_row("10kb-values", datasets.generate_long_values, 500 * MB),
    create_sort_row("10kb-values-spill", datasets.generate_long_values, 500 * MB, memory_mb=64),
    create_sort_row("common-prefix", datasets.generate_prefixed_keys),
    create_sort_row("common-prefix-spill", datasets.generate_prefixed_keys, memory_mb=32),
    create_sort_row("non-ascii", datasets.generate_non_ascii_keys, 100 * MB),
    create_sort_row("numeric", datasets.generate_sales, 100 * MB, sort_keys="-k1,1n"),
    create_sort_row("numeric-spill", datasets.generate_sales, 100 * MB, sort_keys="-k1,1n", memory_mb=32),
    create_sort_row("many-fields", datasets.generate_sales, 100 * MB, sort_keys=MULTI_FIELD_KEYS),
    create_sort_row("many-fields-spill", datasets.generate_sales, 100 * MB, sort_keys=MULTI_FIELD_KEYS, memory_mb=32),
    create_sort_row("64-reducers", options="-R 64", normalize_command="sort"),
    create_sort_row("64-reducers-spill", options="-R 64", normalize_command="sort", memory_mb=32),
    create_sort_row(
        "2000-reducers", options="-R 2000", normalize_command="sort", output_filter="| split -a4 -C 150000 --filter cat"
    ),
    create_sort_row("total-order", options="-R 8 --total-order"),
    create_sort_row("idle-combiner", combiner="cat"),
    create_sort_row(
        "gzip-output", input_bytes=60 * MB, options="--compress gzip", output_filter="| pigz", normalize_command="zcat"
    ),
    create_sort_row("zstd-output", options="--compress zstd", output_filter="| zstd -T0", normalize_command="zstdcat"),
    create_sort_row("sort-stdin", interface="stdin", read_command="cat $IN"),
    create_sort_row("sort-hadoop", interface="hadoop"),
    create_sort_row("sort-madoop", interface="madoop", normalize_command="sort"),
    create_sort_row("sort-pipeline", interface="pipeline"),
    create_sort_row("sort-checkpoint", options="--checkpoint $TMP/out"),
    Row("map-only", datasets.generate_prose, 80 * MB, "words.awk", "", options="-R 0"),
    create_word_count_row("crlf", setup_command="sed 's/$/\\r/' $IN >$OUT", input_filter="tr -d '\\r' |"),
    Row(
        "csv",
        datasets.generate_csv,
        100 * MB,
        CSV_MAPPER,
        "sum.awk",
        options="--header skip",
        suffix=".csv",
        read_command="tail -n +2 $IN",
    ),
    create_word_count_row("gzip-input", setup_command="gzip <$IN >$OUT", suffix=".gz", read_command="pigz -dc $IN"),
    create_word_count_row("zstd-input", setup_command="zstd <$IN >$OUT", suffix=".zst", read_command="zstd -dc $IN"),
    create_word_count_row("5000-files", setup_command=SPLIT_INTO_FILES, baseline_command=PER_FILE_BASELINE),
    create_word_count_row(
        "5000-files-packed", setup_command=SPLIT_INTO_FILES, read_command="cat $IN/*", options="--pack-files"
    ),
    create_word_count_row("words-stdin", interface="stdin", read_command="cat $IN"),
    create_word_count_row("words-hadoop", interface="hadoop"),
    create_word_count_row("words-madoop", interface="madoop", normalize_command="sort"),
    create_word_count_row("words-pipeline", interface="pipeline"),
    create_word_count_row("words-auto", 60 * MB, options="-R auto", normalize_command="sort"),
    create_word_count_row("words-builtin", 60 * MB, options="-r :sum"),
    Row("sum-distinct", datasets.generate_short_keys, 50 * MB, "cat", "sum.awk", options="-r :sum"),
    Row(
        "sum-few-keys",
        datasets.generate_sales,
        100 * MB,
        "cut -f3,4",
        "sum.awk",
        options="-r :sum",
        baseline_command=f"cut -f3,4 $IN | {HASH_SUM} | sort",
    ),
    replace(SECONDARY_SORT, name="secondary-hadoop", interface="hadoop"),
    Row(
        "typedbytes",
        datasets.generate_prose,
        15 * MB,
        f"{TYPED_BYTES_SCRIPT} map",
        f"{TYPED_BYTES_SCRIPT} reduce",
        interface="hadoop",
        options="-D stream.map.output=typedbytes -D stream.reduce.input=typedbytes",
        baseline_command=f"{TYPED_BYTES_SCRIPT} map <$IN | {TYPED_BYTES_SCRIPT} sort | {TYPED_BYTES_SCRIPT} reduce",
        normalize_command="sort",
    ),
    *(
        create_word_count_row(f"small-{interface}", 300_000, interface=interface, normalize_command="sort")
        for interface in INTERFACES
    ),
    create_sort_row("small-sort", input_bytes=3 * MB),
]


def prepare_input(row, args):
    """Return the path of the input of `row`, creating it if it is not cached."""
    dataset_path = datasets.materialise_dataset(row.generator, int(row.input_bytes * args.scale), args.seed, args.cache)
    if not row.setup_command and row.suffix == ".txt":
        return dataset_path
    path = dataset_path.with_name(f"{dataset_path.stem}-{row.name}{row.suffix}")
    if not path.exists():
        setup_command = row.setup_command or "ln $IN $OUT"
        time_command(f"IN={dataset_path} OUT={path}.staging; {setup_command}; mv $OUT {path}", args.cache / "log")
    return path


def build_mrstream_commands(row, input_path, temp_directory, binary):
    """Return the command that runs the job, and a command that prints its output."""
    scripts = {"mapper": row.mapper, "combiner": row.combiner, "reducer": "" if "-r :" in row.options else row.reducer}
    role_commands = {role: build_script_command(script) for role, script in scripts.items() if script}
    settings = {**role_commands, "memory": f"{row.memory_mb}M", "sort-by": row.sort_keys}
    settings = {name: value for name, value in settings.items() if value}
    common_options = f"-q --tmp-dir {temp_directory} {row.options}"
    if row.interface == "pipeline":
        lines = (f"{name} = {json.dumps(value)}\n" for name, value in {**settings, "input": str(input_path)}.items())
        (temp_directory / "job.toml").write_text("[steps.only]\n" + "".join(lines))
        return f"{binary} run {temp_directory}/job.toml {common_options}", "cat $TMP/actual"
    if row.interface in ("hadoop", "madoop"):
        arguments = []
        for role, command in role_commands.items():
            arguments += [f"-{role}", command.split()[-1] if row.interface == "madoop" else command]
        if row.sort_keys:
            arguments += [*KEY_FIELD_PROPERTIES, f"-Dmapreduce.partition.keycomparator.options={row.sort_keys}"]
        job = f"{binary} {row.interface} {shlex.join(arguments)} --memory {row.memory_mb}M {common_options}"
        job += f" -input {input_path} -output $TMP/out"
        return job, "sed 's/\\t$//' $TMP/out/part-*"
    job = f"{binary} {shlex.join(f'--{name}={value}' for name, value in settings.items())} {common_options}"
    if row.interface == "stdin":
        return f"cat {input_path} | {job}", "cat $TMP/actual"
    return f"{job} {input_path}", "cat $TMP/actual"


def build_row_baselines(row, input_path, temp_directory, sort_programs):
    """Return the baseline commands of `row`, by name."""
    mapper = f"{row.input_filter} {build_script_command(row.mapper)}"
    if not row.reducer:
        part_paths = [f"{temp_directory}/part{index}" for index in range(CORE_COUNT)]
        splits = build_split_commands(input_path)
        map_commands = " ".join(f"{split} | {mapper} >{path} &" for split, path in zip(splits, part_paths, strict=True))
        return {"serial": f"{mapper} <$IN", "parallel": f"{map_commands} wait; cat {' '.join(part_paths)}"}
    commands = {"custom": row.baseline_command} if row.baseline_command else {}
    if not row.baseline_command or row.options.startswith("-r"):
        workload = replace(row, mapper=f"{{ {mapper}; }}" if row.input_filter else row.mapper)
        for number, sort_program in enumerate(sort_programs, 1):
            if row.read_command:
                # This file is a placeholder input, whose redirection is replaced by a pipe from `read_command`.
                pipeline, _ = build_baseline_commands(workload, Path(__file__), temp_directory, sort_program)
                commands[f"pipeline#{number}"] = f"{row.read_command} | {pipeline.replace(f'<{__file__}', '')}"
            else:
                pipeline, parallel = build_baseline_commands(workload, input_path, temp_directory, sort_program)
                commands[f"pipeline#{number}"] = pipeline
                commands[f"parallel#{number}"] = parallel
    # The hadoop and madoop interfaces sync their output directory, so their baselines sync too.
    sync = "; sync $TMP/actual" if row.interface in ("hadoop", "madoop") else ""
    return {name: f"{command} {row.output_filter}{sync}" for name, command in commands.items()}


def drop_slow_baselines(timings):
    """Remove from `timings` the baselines that take at least 1.4 times as long as the fastest, to save runs."""
    min_seconds = {name: min(seconds) for name, seconds in timings.items() if name != "mrstream"}
    for name, seconds in min_seconds.items():
        if seconds >= 1.4 * min(min_seconds.values()):
            del timings[name]


def measure_row(row, args):
    """Time mrstream and the baselines in interleaved runs, and exit if their outputs differ."""
    input_path = prepare_input(row, args)
    with tempfile.TemporaryDirectory() as temp_name:
        temp_directory = Path(temp_name)
        variables = f"IN={input_path} TMP={temp_name}; "
        commands = {} if args.alone else build_row_baselines(row, input_path, temp_directory, args.sort)
        commands["mrstream"], print_job_output = build_mrstream_commands(row, input_path, temp_directory, args.bin)
        if args.verbose:
            print(*(f"# {name}: {variables}{command}" for name, command in commands.items()), sep="\n")
        timings = {name: [] for name in commands}
        checksums = set()
        for run_index in range(args.runs if row.input_bytes > 5 * MB else args.runs * 10):
            for name in timings:
                subprocess.run(["rm", "-rf", temp_directory / "out"], check=True)
                timings[name].append(time_command(variables + commands[name], temp_directory / "actual"))
                if run_index == 0 and not args.alone:
                    print_output = print_job_output if name == "mrstream" else "cat $TMP/actual"
                    time_command(f"{variables}{print_output} | {row.normalize_command} | cksum", temp_directory / "sum")
                    checksums.add((temp_directory / "sum").read_text())
            if len(checksums) > 1:
                sys.exit(f"{row.name}: the output checksums differ")
            drop_slow_baselines(timings)
    medians = {name: statistics.median(seconds) for name, seconds in timings.items()}
    mrstream_seconds = medians.pop("mrstream")
    baseline_name, baseline_seconds = min(medians.items(), key=lambda item: item[1], default=("", 0))
    return Measurement(baseline_name, baseline_seconds, mrstream_seconds)


def main():
    parser = create_argument_parser(__doc__)
    parser.add_argument("--only", nargs="+", default=[""], help="run the rows whose names contain any of these strings")
    parser.add_argument("--alone", action="store_true", help="skip the baselines, for faster tuning")
    args = parser.parse_args()
    if not args.bin:
        parser.error("--bin is required")
    args.cache.mkdir(parents=True, exist_ok=True)

    results = []
    for row in ROWS:
        if not any(substring in row.name for substring in args.only):
            continue
        baseline_name, baseline_seconds, mrstream_seconds = measure_row(row, args)
        speedup = baseline_seconds / mrstream_seconds
        line = f"{row.name:21}{row.input_bytes * args.scale / MB:7g}  "
        line += f"{baseline_name:13}{baseline_seconds:8.3f}{mrstream_seconds:10.3f}{speedup:9.2f}x"
        results.append((speedup, line))
        print(line, file=sys.stderr, flush=True)
    print("row                       MB  best baseline seconds  mrstream  speed-up")
    for _, line in sorted(results):
        print(line)


if __name__ == "__main__":
    main()
