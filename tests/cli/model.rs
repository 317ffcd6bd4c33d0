//! Compares the binary with a naive reference model on seeded random jobs. `MODEL_CASES` sets the case count
//! (default 120).

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bstr::{BString, ByteSlice};
use fastrand::Rng;

use crate::support::{BINARY, CommandOutput, TestDirectory};

/// Numeric literals in formats that scripts print, each with its value in millionths.
const NUMBERS: &[(&str, i128)] = &[
    ("-3", -3_000_000),
    ("-2.5", -2_500_000),
    ("0", 0),
    ("-0.0", 0),
    ("1e-05", 10),
    ("+2.5", 2_500_000),
    ("7", 7_000_000),
    ("07", 7_000_000),
    ("10", 10_000_000),
    ("1E1", 10_000_000),
    ("123456789012345678901234567890", 123_456_789_012_345_678_901_234_567_890_000_000),
    ("123456789012345678901234567891", 123_456_789_012_345_678_901_234_567_891_000_000),
];

/// A `-k` key spec over the fields `first_field..=last_field`, which count from 1.
#[derive(Debug, Clone, Copy)]
struct ModelKeySpec {
    first_field: usize,
    last_field: usize,
    numeric: bool,
    reverse: bool,
}

/// The options that determine the result of a job, with a reference implementation of its order and partitioning.
#[derive(Debug)]
struct ModelJob {
    separator: &'static str,
    key_fields: usize,
    sort_by: Vec<ModelKeySpec>,
    partition_by: Option<ModelKeySpec>,
    reducer_count: usize,
    total_order: bool,
    has_combiner: bool,
}

impl ModelKeySpec {
    fn format_option(&self) -> String {
        format!(
            "-k{},{}{}{}",
            self.first_field,
            self.last_field,
            if self.numeric { "n" } else { "" },
            if self.reverse { "r" } else { "" }
        )
    }
}

impl ModelJob {
    fn generate(rng: &mut Rng) -> Self {
        let key_fields = rng.usize(1..=2);
        let mut generate_spec = || {
            let first_field = rng.usize(1..=3);
            let numeric = rng.bool();
            ModelKeySpec {
                first_field,
                last_field: first_field + if numeric { 0 } else { rng.usize(..2) },
                numeric,
                reverse: rng.bool(),
            }
        };
        let sort_by = [generate_spec(), generate_spec(), generate_spec()];
        let mut job = Self {
            separator: rng.choice(["\t", "\t", "\t", ",", "::"]).unwrap(),
            key_fields,
            sort_by: sort_by[..rng.choice([0, 0, 1, 2, 3]).unwrap()].to_vec(),
            partition_by: (rng.u8(..3) == 0).then_some(ModelKeySpec {
                first_field: 1,
                last_field: 1,
                numeric: false,
                reverse: false,
            }),
            reducer_count: rng.choice([1, 1, 2, 3, 7, 300]).unwrap(),
            total_order: rng.u8(..3) == 0,
            has_combiner: rng.u8(..4) == 0,
        };
        if !job.sort_by.is_empty() && (job.has_combiner || (job.total_order && job.partition_by.is_some())) {
            job.sort_by.insert(
                0,
                ModelKeySpec { first_field: 1, last_field: key_fields, numeric: false, reverse: rng.bool() },
            );
        }
        job
    }

    fn extract_fields(&self, line: &[u8], first_field: usize, last_field: usize) -> Vec<u8> {
        bstr::join(self.separator, line.split_str(self.separator).take(last_field).skip(first_field - 1))
    }

    fn extract_key(&self, line: &[u8]) -> Vec<u8> {
        self.extract_fields(line, 1, self.key_fields)
    }

    fn compare_lines(&self, left: &[u8], right: &[u8]) -> Ordering {
        let parse_number =
            |text: &[u8]| NUMBERS.iter().find(|(literal, _)| literal.as_bytes() == text).map_or(0, |&(_, value)| value);
        let compare_by_spec = |spec: &ModelKeySpec| {
            let left = self.extract_fields(left, spec.first_field, spec.last_field);
            let right = self.extract_fields(right, spec.first_field, spec.last_field);
            let order = if spec.numeric { parse_number(&left).cmp(&parse_number(&right)) } else { left.cmp(&right) };
            if spec.reverse { order.reverse() } else { order }
        };
        let compare_by_key = || {
            if self.sort_by.is_empty() { self.extract_key(left).cmp(&self.extract_key(right)) } else { Ordering::Equal }
        };
        self.sort_by
            .iter()
            .map(compare_by_spec)
            .find(|order| order.is_ne())
            .unwrap_or_else(compare_by_key)
            .then(left.cmp(right))
    }

    fn compute_partition(&self, line: &[u8]) -> usize {
        let (seed, bytes) = self.partition_by.map_or_else(
            || (1, self.extract_key(line)),
            |spec| (0, self.extract_fields(line, spec.first_field, spec.last_field)),
        );
        let hash = bytes.iter().fold(seed, |hash: i32, &byte| hash.wrapping_mul(31).wrapping_add((byte as i8).into()));
        (hash & i32::MAX) as usize % self.reducer_count
    }

    fn to_arguments(&self) -> Vec<String> {
        let mut arguments = vec![
            format!("--separator={}", self.separator),
            format!("--key-fields={}", self.key_fields),
            format!("-R{}", self.reducer_count),
        ];
        let sort_by = self.sort_by.iter().map(ModelKeySpec::format_option).collect::<Vec<_>>().join(" ");
        if !sort_by.is_empty() {
            arguments.push(format!("--sort-by={sort_by}"));
        }
        if let Some(spec) = self.partition_by {
            arguments.push(format!("--partition-by={}", spec.format_option()));
        }
        if self.total_order {
            arguments.push("--total-order".to_owned());
        }
        // This combiner changes no record, but emits the records in reverse order.
        if self.has_combiner {
            arguments.push("--combiner=env LC_ALL=C sort -r".to_owned());
        }
        arguments
    }
}

fn generate_lines(rng: &mut Rng, separator: &str, line_count: usize) -> Vec<BString> {
    let alphabet: &[u8] = rng.choice([&b"ab"[..], b"abcdefgh ", b"ab \0\x01\x08\x0b\xff\xc3"]).unwrap();
    let common_prefix = "p".repeat(rng.choice([0, 0, 6, 7, 8, 40]).unwrap());
    let max_length = rng.choice([1, 3, 12]).unwrap();
    let generate_field = |rng: &mut Rng| match rng.u16(..3000) {
        0 => vec![b'z'; rng.usize(..20_000)],
        1..1000 => rng.choice(NUMBERS).unwrap().0.into(),
        _ => {
            common_prefix.bytes().chain((0..rng.usize(..=max_length)).map(|_| *rng.choice(alphabet).unwrap())).collect()
        }
    };
    let mut lines: Vec<BString> = Vec::new();
    let duplicate_percentage = rng.choice([0, 30, 95]).unwrap();
    for _ in 0..line_count {
        let duplicate = (rng.u8(..100) < duplicate_percentage).then(|| rng.choice(&lines).cloned()).flatten();
        lines.push(duplicate.unwrap_or_else(|| {
            bstr::join(separator, (0..rng.usize(1..=4)).map(|_| generate_field(rng)).collect::<Vec<_>>()).into()
        }));
    }
    if rng.u8(..5) == 0 {
        lines.sort();
    }
    lines
}

/// Generates options that must not affect the result.
fn generate_tuning_options(rng: &mut Rng, line_count: usize) -> Vec<String> {
    let mut arguments =
        vec![format!("-j{}", rng.choice([1, 2, 3, 4, 12]).unwrap()), "--header=none".to_owned(), "-q".to_owned()];
    arguments.push(format!(
        "--memory={}",
        rng.choice(if line_count > 10_000 { ["200K", "3M", "1G"] } else { ["4K", "16K", "1G"] }).unwrap()
    ));
    match rng.u8(..4) {
        0 => arguments.push(format!("--split-size={}", 1 + line_count * rng.usize(2..10))),
        1 => arguments.push(format!("--lines-per-task={}", 1 + line_count / rng.usize(1..8))),
        2 => arguments.push("--pack-files".to_owned()),
        _ => {}
    }
    if rng.bool() {
        arguments.push("--mapper=cat".to_owned());
    }
    arguments
}

fn run_job(directory: &TestDirectory, arguments: &[String]) -> Vec<Vec<BString>> {
    let output = directory
        .create_command(BINARY)
        .args(arguments)
        .args(["-oout", "--overwrite", "--report=report.json", "in"])
        .output()
        .unwrap();
    CommandOutput::new(&arguments.join(" "), output).assert_stdout("").assert_stderr_empty();
    let read_lines =
        |name: &String| std::fs::read(directory.path("out").join(name)).unwrap().lines().map(BString::from).collect();
    directory.list_directory("out").iter().filter(|name| name.starts_with("part-")).map(read_lines).collect()
}

/// Compares the job generated from `seed` with the model, and returns its merge pass count.
fn check_case(seed: u64) -> i64 {
    let rng = &mut Rng::with_seed(seed);
    let job = ModelJob::generate(rng);
    let line_count = rng.choice([0, 5, 300, 2000, 2000, 2000, 2000, 40_000]).unwrap();
    let mut lines = generate_lines(rng, job.separator, line_count);
    let directory = TestDirectory::new();
    directory.write_file("in/empty", "");
    for (index, file_lines) in lines.chunks(1 + line_count / rng.usize(1..4)).enumerate() {
        directory.write_file(format!("in/{index}"), [bstr::join("\n", file_lines), b"\n".to_vec()].concat());
    }

    let mut arguments = [job.to_arguments(), generate_tuning_options(rng, line_count)].concat();
    if job.reducer_count < 10 && rng.bool() {
        arguments.push("--reducer=cat".to_owned());
    }
    let parts = run_job(&directory, &arguments);
    let case = format!("seed {seed}: {arguments:?}");
    assert_eq!(
        (parts.len(), directory.read_counter("Reduce input records")),
        (job.reducer_count, line_count as i64),
        "{case}"
    );
    let merge_pass_count = directory.read_counter("Merge passes");

    lines.sort_by(|left, right| job.compare_lines(left, right));
    if !job.total_order {
        let mut expected = vec![Vec::new(); job.reducer_count];
        for line in lines {
            expected[job.compute_partition(&line)].push(line);
        }
        assert!(parts == expected, "{case}");
        return merge_pass_count;
    }

    assert!(parts.concat() == lines, "{case}");
    let order_starts_with_key =
        job.sort_by.first().is_none_or(|spec| spec.first_field == 1 && spec.last_field <= job.key_fields);
    let mut partition_by_group = BTreeMap::new();
    for (index, line) in parts.iter().enumerate().flat_map(|(index, part)| part.iter().map(move |line| (index, line))) {
        let group = job
            .partition_by
            .map(|_| job.extract_fields(line, 1, 1))
            .or_else(|| order_starts_with_key.then(|| job.extract_key(line)));
        if let Some(group) = group {
            assert_eq!(
                *partition_by_group.entry(group).or_insert(index),
                index,
                "{case}: the group of {line:?} is divided"
            );
        }
    }
    assert!(
        run_job(&directory, &[job.to_arguments(), generate_tuning_options(rng, line_count)].concat()) == parts,
        "{case}: the ranges depend on tuning"
    );
    merge_pass_count
}

#[test]
fn random_jobs_match_reference_model() {
    let case_count = std::env::var("MODEL_CASES").map_or(120, |case_count| case_count.parse().unwrap());
    let merge_pass_counts: Vec<_> = (0..case_count).map(check_case).collect();
    for (expected_range, description) in
        [(0..=0, "stayed in memory"), (1..=1, "spilled"), (3..=99, "merged in several passes")]
    {
        assert!(
            merge_pass_counts.iter().filter(|count| expected_range.contains(*count)).count() >= 5,
            "too few cases {description}"
        );
    }
}
