//! Tests of which tasks `--checkpoint` reuses, and which it runs again.

use rustix::process::Signal;

use crate::support::{ROOT, TestDirectory, format_number_lines, send_signal, wait_until};

const MAPPER: &str = "import sys\nfor line in sys.stdin:\n    print(line.strip() + '\\t1')\n";

fn create_job_directory() -> TestDirectory {
    TestDirectory::with_files(&[("map.py", MAPPER), ("reduce.sh", "uniq\n"), ("in/a", "x\ny\n"), ("in/b", "y\nz\n")])
}

/// Runs the job with and without the checkpoint, and returns the numbers of reused map and reduce tasks.
#[track_caller]
fn count_reused_tasks(directory: &TestDirectory, setup: &str, job: &str) -> [i64; 2] {
    let expected = directory.run_shell(&format!("{setup}\nmrstream {job}"));
    let exports: String = setup.lines().filter(|line| line.starts_with("export")).collect();
    directory
        .run_shell(&format!("{exports}\nmrstream {job} --checkpoint ck --report report.json"))
        .assert_stdout(&expected.assert_exit_code(0).stdout_bytes);
    ["Reused map tasks", "Reused reduce tasks"].map(|name| directory.read_counter(name))
}

#[test]
fn edit_reruns_only_the_tasks_that_depend_on_it() {
    let (directory, job) = (create_job_directory(), "-m map.py -r reduce.sh in");
    assert_eq!(count_reused_tasks(&directory, "", job), [0, 0]);
    assert_eq!(count_reused_tasks(&directory, "touch map.py in/a", job), [2, 1]);
    directory
        .run_mrstream(&format!("{job} --checkpoint ck > result.txt"))
        .assert_stderr_contains("reused 2 of 2 map tasks and 1 of 1 reduce task");
    assert_eq!(count_reused_tasks(&directory, "sed -i.bak 's/uniq/uniq -c/' reduce.sh", job), [2, 0]);
    assert_eq!(directory.read_counter("Launched map tasks"), 0);
    assert_eq!(
        count_reused_tasks(&directory, "cp reduce.sh other.sh", "-m map.py -r other.sh --memory 1M -j 1 in"),
        [2, 0]
    );
    assert_eq!(count_reused_tasks(&directory, "echo w > in/c", job), [2, 0]);
    // The edit preserves the size and the modification time.
    assert_eq!(
        count_reused_tasks(&directory, "cp -p in/a ../a; printf 'q\\ny\\n' > in/a; touch -r ../a in/a", job),
        [2, 0]
    );
    assert_eq!(count_reused_tasks(&directory, "rm in/c", job), [2, 0]);
    assert_eq!(count_reused_tasks(&directory, "sed -i 's/t1/t2/' map.py", job), [0, 0]);
    assert_eq!(
        directory.list_directory("ck/jobs/job").len(),
        1 + 3 * 2 + 2,
        "the ledger, two files for each task, and the dependencies of each phase"
    );
}

#[test]
fn every_file_and_variable_that_a_mapper_reads_is_a_dependency() {
    let create_script = |expression: &str| format!("import os, sys\nprint({expression})\n");
    let cases = [
        ("job/m.py", "import helper\nprint(helper.X)\n".to_owned(), "echo X = $V > job/helper.py", ""),
        (
            "job/m.py",
            "from lib.deep import X\nprint(X)\n".to_owned(),
            "mkdir -p job/lib; echo X = $V > job/lib/deep.py",
            "",
        ),
        (
            "job/m.py",
            "import lib\n".to_owned(),
            "mkdir -p job/lib; echo 'print(open(\"../far\").read())' > job/lib/__init__.py; echo $V > ../far",
            "",
        ),
        ("job/m.py", create_script("open(sys.path[0] + '/ta' + 'ble').read()"), "echo $V > job/table", ""),
        ("job/m.py", create_script("len(os.listdir(sys.path[0]))"), "touch job/new$V", ""),
        (
            "job/m.py",
            create_script("open(os.path.join(sys.path[0], 'data', 't' + 'x')).read()"),
            "mkdir -p job/data; echo $V > job/data/tx",
            "",
        ),
        ("job/m.py", create_script("open('here.txt').read()"), "echo $V > here.txt", ""),
        ("job/m.py", create_script("open('../far.txt').read()"), "echo $V > ../far.txt", ""),
        ("job/m.py", create_script("open('../' + 'far').read()"), "echo $V > ../far", ""),
        ("job/m.py", create_script("open('../' + 'dir/x').read()"), "mkdir -p ../dir; echo $V > ../dir/x", ""),
        ("job/m.py", create_script("os.path.exists('optional2')"), "touch optional$V", ""),
        ("job/m.py", create_script("open('link').read()"), "echo $V > target$V; ln -sf target$V link", ""),
        ("job/m.py", create_script("os.environ['LIMIT']"), "export LIMIT=$V", ""),
        ("job/m.py", create_script("os.environ['A' + 'B']"), "", "--env AB=$V"),
        ("job/m.py", "from r import X\nprint(X)\n".to_owned(), "echo X = $V > job/r.py", "-r 'cat; python3 job/r.py'"),
        ("'job/m.py ../arg'", create_script("open(sys.argv[1]).read()"), "echo $V > ../arg", ""),
        ("'cd job && python3 m.py'", "import helper\n".to_owned(), "echo \"print($V)\" > job/helper.py", ""),
        ("'python3 $D/n.py'", String::new(), "echo \"print($V)\" > job/n.py", "--env D=job"),
        (
            "job/m.py",
            "import sys; sys.path.append('../lib')\nimport far\n".to_owned(),
            "mkdir -p ../lib; echo \"print($V)\" > ../lib/far.py",
            "",
        ),
        (
            "job/m.py",
            create_script("open(os.path.join('..', 'data', 's.txt')).read()"),
            "mkdir -p ../data; echo $V > ../data/s.txt",
            "",
        ),
        (
            "'job/m.py ../d'",
            create_script("open(sys.argv[1] + '/s.txt').read()"),
            "mkdir -p ../d; echo $V > ../d/s.txt",
            "",
        ),
        (
            "job/m.py",
            create_script("open(sys.path[0] + '/stop_' + 'en/s.txt').read()"),
            "mkdir -p job/stop_en; echo $V > job/stop_en/s.txt",
            "",
        ),
        ("job/m.py", "import glob\nprint(len(glob.glob('*.lst')))\n".to_owned(), "touch $V.lst", ""),
        ("job/m.sh", String::new(), r"printf 'echo %s\r\n' $V > job/m.sh", ""),
        ("'job/m.sh | cat'", String::new(), r"printf 'echo %s\r\n' $V > job/m.sh", ""),
        ("'grep -cfpat.txt'", String::new(), "echo x | sed $Vd > pat.txt", ""),
        ("'sh -c \"cat ../arg\"'", String::new(), "echo $V > ../arg", ""),
        ("'python3 -c \"import near\"'", String::new(), "echo \"print($V)\" > near.py", ""),
        (
            "job/m.py",
            "import far\n".to_owned(),
            "mkdir -p ../lib; echo \"print($V)\" > ../lib/far.py",
            "--env PYTHONPATH=../lib",
        ),
        (
            "tool",
            String::new(),
            "mkdir -p ../bin; printf '#!/bin/sh\\necho %s\\n' $V > ../bin/tool; chmod +x ../bin/tool",
            "--env PATH=$PWD/../bin:$PATH",
        ),
    ];
    for (mapper, script, setup, options) in cases {
        let directory = TestDirectory::with_files(&[("job/m.py", &script), ("in", "x\n")]);
        let run_job = |value: &str, setup: &str| {
            count_reused_tasks(
                &directory,
                &setup.replace("$V", value),
                &format!("-m {mapper} {} in", options.replace("$V", value)),
            )
        };
        run_job("1", setup);
        assert_eq!(run_job("1", if setup.starts_with("export") { setup } else { "" }), [1, 1], "{script} {setup}");
        assert_eq!(run_job("2", setup), [0, 0], "{script} {setup}");
    }
}

#[test]
fn unread_project_files_are_not_dependencies() {
    let mapper = format!(
        "# Prints pairs for reduce.py\nfrom functools import reduce\nopen('../runs', 'a').write('x')\n{MAPPER}"
    );
    let directory = TestDirectory::with_files(&[
        ("map.py", &mapper),
        ("reduce.py", "import helper\n"),
        ("helper.py", ""),
        ("in", "x\n"),
    ]);
    for (edit, expected) in [
        ("", [0, 0]),
        ("echo 'print(1)' >> reduce.py", [1, 0]),
        ("echo 'print(2)' > helper.py", [1, 0]),
        ("date | tee run.log README.md >&2", [1, 1]),
    ] {
        assert_eq!(count_reused_tasks(&directory, edit, "-m map.py -r reduce.py in"), expected, "{edit}");
    }
}

#[test]
fn directories_above_a_script_are_not_dependencies() {
    let directory = TestDirectory::with_files(&[
        ("jobs/a/map.py", MAPPER),
        ("jobs/a/reduce.py", ""),
        ("env/pyvenv.cfg", ""),
        ("in", "x\n"),
    ]);
    directory.run_shell("mkdir env/bin; ln -s $(which cat) env/bin/cat").assert_exit_code(0);
    for mapper in ["jobs/a/map.py", "\"env/bin/cat | python3 $PWD/jobs/a/map.py\""] {
        let job = format!("-m {mapper} -r jobs/a/reduce.py in");
        count_reused_tasks(&directory, "", &job);
        assert_eq!(count_reused_tasks(&directory, "echo 'print(1)' >> jobs/a/reduce.py", &job), [1, 0]);
        assert_eq!(
            count_reused_tasks(&directory, "mkdir -p jobs/b; echo 1 | tee -a jobs/b/x.py env/y.py >&2", &job),
            [1, 1]
        );
        assert_eq!(count_reused_tasks(&directory, "echo 1 >> jobs/a/table", &job), [1, 1]);
    }
}

#[test]
fn options_that_affect_the_result_invalidate_tasks() {
    let directory = create_job_directory();
    for options in [
        "",
        "-R 2",
        "-R 2 --total-order",
        "--sort-by -r",
        "--header skip",
        "--limit 1",
        "-R 0",
        "-r :sum",
        "-r :max",
        "-c uniq",
        "--raw",
    ] {
        assert_eq!(count_reused_tasks(&directory, "", &format!("-m map.py {options} in"))[0], 0, "{options}");
        assert_eq!(count_reused_tasks(&directory, "", &format!("-m map.py {options} in"))[0], 2, "{options}");
    }
    let numbered_job = "-R 0 -m 'printenv mapreduce_task_partition' in";
    count_reused_tasks(&directory, "", numbered_job);
    assert_eq!(count_reused_tasks(&directory, "echo first > in/0", numbered_job), [0, 0]);
}

#[test]
fn identical_splits_do_not_share_a_result() {
    let directory = TestDirectory::with_files(&[("in", "go\ngo\ngo\n")]);
    directory
        .run_mrstream("-m 'od -An -N8 -tx8 /dev/urandom' -r 'uniq | wc -l' --lines-per-task 1 -j 1 --checkpoint ck in")
        .assert_stdout("3\n");
}

#[test]
fn killed_job_resumes_with_its_unfinished_tasks() {
    let directory = TestDirectory::with_files(&[
        ("job/m.sh", "read n; echo $n >> runs; while [ $n = 4 -a ! -e go$n ]; do sleep 0.02; done; echo $n\n"),
        ("in", &format_number_lines(1..=6)),
    ]);
    let job = "-m job/m.sh --lines-per-task 1 -j 1 --checkpoint ck -o out in";
    let running = directory.spawn_mrstream(job);
    wait_until("the fourth task runs", || directory.exists("runs") && directory.read_file("runs").contains('4'));
    directory.run_mrstream("--checkpoint ck in").assert_exit_code(2).assert_stderr_contains("another job");
    send_signal(running.pid(), Signal::KILL);
    running.wait();
    directory.assert_no_leaks();
    directory
        .run_shell(&format!("touch go4; mrstream {job}"))
        .assert_exit_code(0)
        .assert_stderr_contains("reused 3 of 6 map tasks");
    assert_eq!(
        (directory.read_file("runs"), directory.read_parts("out")),
        ("1\n2\n3\n4\n4\n5\n6\n".to_owned(), vec![format_number_lines(1..=6)])
    );
}

#[test]
fn tasks_with_corrupt_files_run_again() {
    let (directory, job) = (create_job_directory(), "-m map.py -r reduce.sh in");
    count_reused_tasks(&directory, "", job);
    let for_each_file = |pattern: &str, action: &str| format!("for f in ck/jobs/job/{pattern}; do {action}; done");
    let corrupt_byte = "printf X | dd of=$f bs=1 seek=5 conv=notrunc status=none";
    for (damage, expected) in [
        (for_each_file("*.run", corrupt_byte), [0, 1]),
        (for_each_file("*.run", "rm $f"), [0, 1]),
        (for_each_file("*.part", "truncate -s 4 $f"), [2, 0]),
        (for_each_file("*.manifest", "sed -i 's/records\":2/records\":3/' $f"), [0, 0]),
        (for_each_file("*.manifest", ": > $f"), [0, 0]),
        (format!("{}; echo junk > ck/mrstream-checkpoint", for_each_file("*", corrupt_byte)), [0, 0]),
        ("rm ck/mrstream-checkpoint; mv ck moved; cp -r moved ck".to_owned(), [2, 1]),
    ] {
        assert_eq!(count_reused_tasks(&directory, &damage, job), expected, "{damage}");
    }
    directory
        .run_shell(&format!("echo version 99 > ck/mrstream-checkpoint; mrstream --checkpoint ck {job}"))
        .assert_exit_code(2)
        .assert_stderr_contains("version 99");
    directory
        .run_mrstream(&format!("--checkpoint in {job}"))
        .assert_exit_code(2)
        .assert_stderr_contains("contains other files");
    directory
        .run_mrstream(&format!("--checkpoint out/ck -o out {job}"))
        .assert_exit_code(2)
        .assert_stderr_contains("separate");
}

#[test]
fn every_kind_of_job_gives_the_same_parts_from_a_checkpoint() {
    let directory = TestDirectory::with_files(&[("in", &format_number_lines(1..=30_000))]);
    for (index, job) in [
        "-m rev -c cat -r uniq -R 3 --sort-by -k1,1nr --split-size 30K --memory 64K in -o",
        "-m rev -R 5 --total-order --split-size 7K --memory 16K in -o",
        "-m 'sed s/./\\&\\\\t/' --output-by-key --compress zstd -R 2 - < in -o",
        "-m true -r 'echo empty' in -o",
        "hadoop -q -mapper rev -reducer 'sh -c \"cat > ${mapreduce_task_output_dir#file:}/side\"' -input in -output",
        "madoop -q -mapper rev -reducer uniq -numReduceTasks 3 -input in -output",
    ]
    .iter()
    .enumerate()
    {
        directory.run_mrstream(&format!("{job} plain{index}")).assert_exit_code(0);
        for round in ["first", "second"] {
            directory.run_shell(&format!("mrstream {job} {round}{index} --checkpoint ck --report report.json && diff -r plain{index} {round}{index}")).assert_exit_code(0);
        }
        assert_eq!(
            directory.read_counter("Launched map tasks") + directory.read_counter("Launched reduce tasks"),
            0,
            "{job}"
        );
    }
}

#[test]
fn incompressible_map_output_is_reused() {
    let (directory, mut rng) = (TestDirectory::new(), fastrand::Rng::with_seed(1));
    let format_line = |number: u32| match number % 20_000 < 10_000 {
        true => format!("{number:06}\t{}\n", (0..90).map(|_| rng.alphanumeric()).collect::<String>()),
        false => format!("{number:06}\t{}\n", "x".repeat(90)),
    };
    directory.write_file("in", (0..40_000).map(format_line).collect::<String>());
    assert_eq!(count_reused_tasks(&directory, "", "--no-split -R 3 in"), [0, 0]);
    assert_eq!(count_reused_tasks(&directory, "", "--no-split -R 3 -r cat in"), [1, 0]);
}

/// Each fixture was written by the first of these jobs, in the release that introduced its format version.
#[test]
fn checkpoints_of_every_format_version_open() {
    let directory = TestDirectory::new();
    let run_job = |options: &str| {
        directory.run_shell(&format!(
            "printf 'b\\na\\nb\\n' | env -i $(which mrstream) -r :count -R 2 --checkpoint ck --no-history {options}"
        ))
    };
    for version in [1, 2] {
        directory
            .run_shell(&format!("rm -rf ck; cp -r '{ROOT}/tests/formats/checkpoint-{version}' ck"))
            .assert_exit_code(0);
        if version == 1 {
            run_job("")
                .assert_stdout("a\t1\nb\t2\n")
                .assert_stderr_contains("format version 1 did not record their dependencies");
        }
        run_job("")
            .assert_stdout("a\t1\nb\t2\n")
            .assert_stderr_contains("reused 1 of 1 map task and 2 of 2 reduce tasks");
        run_job("--compress gzip | gzip -d")
            .assert_stdout("a\t1\nb\t2\n")
            .assert_stderr_contains("reused 1 of 1 map task and 0 of 2 reduce tasks");
    }
}

#[test]
fn note_names_the_file_or_variable_that_changed() {
    let directory = create_job_directory();
    let job = "mrstream -m 'cat side 2> /dev/null || true; cat' --checkpoint ck in";
    for (edit, note) in [
        ("echo 1 > side;", "side was created"),
        ("echo 2 > side;", "side has changed"),
        ("rm side;", "side was deleted"),
        ("echo 3 >> in/b;", "in/b has changed"),
        ("RATE=1", "$RATE has changed"),
    ] {
        directory.run_shell(&format!("{job} > /dev/null 2>&1; {edit} {job}")).assert_stderr_contains_once(note);
    }
    for (value, reused_count) in [(1, 0), (2, 2)] {
        let job = "mrstream -m rev --checkpoint ck --checkpoint-ignore-env RATE --report report.json in";
        directory.run_shell(&format!("RATE={value} SSH_TTY={value} {job}")).assert_exit_code(0);
        assert_eq!(directory.read_counter("Reused map tasks"), reused_count);
    }
}

#[test]
fn splits_of_a_file_are_reused_when_other_files_or_the_slot_count_change() {
    let directory = TestDirectory::with_files(&[("in/m", &format!("id\n{}", format_number_lines(1..=400_000)))]);
    let job = "-m 'tail -n +2' -r 'wc -l' in";
    assert_eq!(count_reused_tasks(&directory, "", &format!("-j 3 {job}"))[0], 0);
    assert_eq!(count_reused_tasks(&directory, "seq 900000 > in/a", &format!("-j 2 {job}"))[0], 3);
    assert_eq!(count_reused_tasks(&directory, "rm in/a", &format!("-j 1 {job}"))[0], 3);
}

#[test]
fn cache_file_that_a_task_created_is_a_dependency() {
    let directory = TestDirectory::with_files(&[("in", "")]);
    let job = "mrstream -m 'test -e cache || echo 1 > cache; cat cache' --checkpoint ck in";
    directory.run_shell(&format!("{job}; {job}")).assert_stdout("1\n1\n").assert_stderr_contains("reused 1 of 1 map");
    directory.run_shell(&format!("echo 2 > cache; {job}")).assert_stdout("2\n");
}
