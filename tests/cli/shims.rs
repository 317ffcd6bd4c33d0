//! Tests of the `HADOOP_HOME` that `mrstream shims` creates, and of its emulated HDFS.

use crate::support::{CommandOutput, TestDirectory};

fn run_with_shims(directory: &TestDirectory, script: &str) -> CommandOutput {
    directory.run_shell(&format!(
        "export MRSTREAM_HDFS_ROOT=$PWD/../hdfs USER=ann; eval \"$(mrstream shims '../hadoop home')\"; set -e; {script}"
    ))
}

#[test]
fn hadoop_shell_script_runs_unmodified() {
    let directory =
        TestDirectory::with_files(&[("data/a.txt", "x y\n"), ("data/b.txt", "y\n"), ("src/map.sh", "tr ' ' '\\n'")]);
    let script = r#"start-dfs.sh; hdfs dfsadmin -safemode leave; hadoop version | head -1
        hadoop fs -rm -r /input /output || true
        hdfs dfs -mkdir -p /input; hadoop dfs -put data/*.txt /input
        hadoop jar "$HADOOP_HOME"/share/hadoop/tools/lib/hadoop-*streaming*.jar -file src/map.sh -mapper map.sh -reducer 'uniq -c' -input /input -output /output
        hadoop fs -cat '/output/part-*'
        mapred streaming -input hdfs://localhost:9000/output -output second -mapper cat
        yarn jar any.jar -input "second,file:$PWD/data" -output "file://$PWD/third" -mapper 'wc -l' -reducer NONE
        hadoop fs -getmerge /user/ann/second merged; cat merged third/*; stop-dfs.sh"#;
    let counts = "      1 x\t\n      2 y\t\n";
    run_with_shims(&directory, script)
        .assert_stdout(format!("Safe mode is OFF\nHadoop 3.5.0\n{counts}{counts}2\t\n1\t\n1\t\n"))
        .assert_stderr_contains("Output directory: hdfs:///user/ann/second");
}

#[test]
fn fs_commands_match_hadoop_behavior() {
    let directory = TestDirectory::with_files(&[("d/a", "1\n"), ("d/sub/b", "22\n")]);
    let run_fs_commands =
        |commands: &str| run_with_shims(&directory, &format!("fs() {{ hadoop fs \"$@\"; }}; {commands}"));
    run_fs_commands("fs -put d; fs -copyFromLocal d/a /top; seq 1000 | fs -put - /n; gzip < d/a > a.gz; fs -put a.gz /; fs -touchz /z").assert_stdout("");
    run_fs_commands("fs -ls d | sed -E 's/[-0-9]{10} [:0-9]{5}/TIME/'")
        .assert_stdout("Found 2 items\n-rw-r--r--   1 ann supergroup          2 TIME d/a\ndrwxr-xr-x   - ann supergroup          0 TIME d/sub\n");
    run_fs_commands("fs -ls -R -C hdfs:///user/ann/d/sub '/t*'").assert_stdout("hdfs:///user/ann/d/sub/b\n/top\n");
    run_fs_commands("fs -text /a.gz '/{top,user/ann/d/sub/b}'; fs -head /n | wc -c; fs -tail /n | tail -1; fs -du d; fs -du -s -h /n").assert_stdout("1\n1\n22\n1024\n1000\n2  2  d/a\n3  3  d/sub\n3.8 K  3.8 K  /n\n");
    run_fs_commands("fs -test -d d; fs -test -f /top; fs -test -z /z; fs -test -s /top; fs -test -e /absent")
        .assert_exit_code(1)
        .assert_stderr_empty();
    run_fs_commands(
        "fs -cp d /copy; fs -mv /copy/a /copy/sub; fs -appendToFile d/a /copy/sub/a; fs -get /copy/sub got; cat got/*",
    )
    .assert_stdout("1\n1\n22\n");
    run_fs_commands("fs -mkdir /e; fs -rmdir /e; fs -rm -R -f -skipTrash /copy /absent; fs -rmr d; fs -put -f d/sub/b /top; fs -cat /top").assert_stdout("Deleted /copy\nDeleted d\n22\n");
    for (command, exit_code, expected_message) in [
        ("-ls /absent", 1, "ls: `/absent': No such file or directory"),
        ("-put d/a /top", 1, "put: `/top': File exists"),
        ("-get /top d/a", 1, "File exists"),
        ("-mkdir /user", 1, "File exists"),
        ("-mkdir /no/parent", 1, "No such file"),
        ("-rm /user", 1, "Is a directory"),
        ("-rmdir /user", 1, "not empty"),
        ("-cp /user /user/ann", 1, "into itself"),
        ("-cp /n /top /z", 1, "Is not a directory"),
        ("-touchz /top", 1, "Not a zero-length file"),
        ("-frobnicate", 255, "Unknown command"),
    ] {
        run_fs_commands(&format!("fs {command}")).assert_exit_code(exit_code).assert_stderr_contains(expected_message);
    }
}

#[test]
fn hdfs_paths_cannot_escape_root_directory() {
    let directory = TestDirectory::with_files(&[("precious/file", "kept\n")]);
    run_with_shims(
        &directory,
        "hadoop fs -mkdir /d; ln -s \"$PWD/precious\" ../hdfs/d/link; ln -s \"$PWD/precious/new\" ../hdfs/dangling",
    )
    .assert_exit_code(0);
    for command in [
        "fs -rm -r file://$PWD/precious",
        "fs -rm -f file:precious/file",
        "fs -rmr $PWD/precious",
        "fs -rm -r /../work/precious",
        "fs -rm -r '/{..,x}/work/precious'",
        "fs -rm -r /",
        "fs -rm /d/link/file",
        "fs -rm '/d/*/file'",
        "fs -mv file:$PWD/precious /taken",
        "fs -cat /d/link/file",
        "fs -get /d copy",
        "fs -put -f precious/file /d/link/file",
        "fs -touchz /dangling",
        "jar x.jar -D mapred.input.dir.recursive=true -input /d -output /out",
        "jar x.jar -input file:precious -output /d/link/out",
        "jar x.jar -input precious -output /out",
    ] {
        let output = run_with_shims(&directory, &format!("hadoop {command}"));
        assert!(!output.status.success() && output.stdout.is_empty(), "{command}");
    }
    run_with_shims(&directory, "hadoop fs -rm -r /d").assert_exit_code(0);
    run_with_shims(&directory, "HOME=$PWD MRSTREAM_HDFS_ROOT=$PWD hadoop fs -rm -r /precious")
        .assert_exit_code(1)
        .assert_stderr_contains("dedicated directory");
    assert_eq!(
        (directory.list_directory("precious"), directory.read_file("precious/file")),
        (vec!["file".to_owned()], "kept\n".to_owned())
    );
}

#[test]
fn hdfs_root_defaults_to_xdg_data_directory() {
    let script = "mrstream shims h > /dev/null; unset MRSTREAM_HDFS_ROOT; XDG_DATA_HOME=$PWD/data h/bin/hadoop fs -touchz /f; stat -c %a data/mrstream/hdfs; ls data/mrstream/hdfs";
    TestDirectory::new().run_shell(script).assert_stdout("700\nf\n");
}

#[test]
fn existing_hadoop_installation_is_not_overwritten() {
    let directory = TestDirectory::with_files(&[("real/bin/yarn", "#!/bin/bash\n")]);
    directory.run_mrstream("shims real").assert_exit_code(2).assert_stderr_contains("real/bin/yarn");
    assert_eq!(directory.list_directory("real/bin"), ["yarn"]);
}
