//! Compares each multi-step example with a reference computation on seeded random input.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::support::{ROOT, TestDirectory, sort_lines};

fn run_example(name: &str, files: &[(&str, &str)], parameters: &str) -> String {
    let directory = TestDirectory::with_files(files);
    let output = directory
        .run_mrstream(&format!("run '{ROOT}/examples-scripts/{name}/pipeline.toml' --set input=$PWD {parameters}"));
    output.assert_exit_code(0).stdout.clone()
}

fn generate_words(rng: &mut Rng, word_count: usize) -> Vec<String> {
    (0..word_count).map(|_| format!("w{}", rng.u32(..40) * rng.u32(..3))).collect()
}

/// Asserts that `output` has one line per key of `expected`, whose numeric fields differ by less than `tolerance`.
fn assert_close(output: &str, expected: BTreeMap<String, Vec<f64>>, tolerance: f64) {
    assert_eq!(output.lines().count(), expected.len(), "{output}");
    for (key, numbers) in expected {
        let line = output.lines().find_map(|line| line.strip_prefix(&format!("{key}\t"))).unwrap();
        let is_close = line
            .split('\t')
            .zip(&numbers)
            .all(|(text, number)| (text.parse::<f64>().unwrap() - number).abs() < tolerance);
        assert!(is_close, "{key}: {line} against {numbers:?}");
    }
}

#[test]
fn word_frequency_and_top_k_match_reference() {
    let words = generate_words(&mut Rng::with_seed(1), 3000);
    let mut counts: Vec<_> = BTreeSet::from_iter(&words)
        .into_iter()
        .map(|word| (word, words.iter().filter(|other| *other == word).count()))
        .collect();
    counts.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
    let lines: Vec<_> = counts.iter().map(|(word, count)| format!("{word}\t{count}\n")).collect();
    let files = [("text", &*words.join(" "))];
    assert_eq!(run_example("word-frequency", &files, "--set reducers=5"), lines.concat());
    assert_eq!(run_example("top-k", &files, "--set k=7"), lines[..7].concat());
}

#[test]
fn order_join_matches_reference() {
    let mut rng = Rng::with_seed(2);
    let mut generate_table =
        |name: &str| (0..200).map(|row| (rng.u32(..80), format!("{name}{row}"), row)).collect::<Vec<_>>();
    let orders = generate_table("account");
    let items = generate_table("item");
    let format_csv = |rows: &[(u32, String, i32)]| {
        rows.iter().fold("a,b,c\n".to_owned(), |text, (a, b, c)| format!("{text}{a},{b},{c}\n"))
    };
    let pairs =
        orders.iter().flat_map(|order| items.iter().filter(|item| item.0 == order.0).map(move |item| (order, item)));
    let expected: String = pairs
        .map(|((id, account, date), (_, item, count))| format!("{id}\t{account}\t{date}\t{item}\t{count}\n"))
        .collect();
    assert_eq!(
        sort_lines(&run_example(
            "order-join",
            &[("orders.csv", &format_csv(&orders)), ("items.csv", &format_csv(&items))],
            ""
        )),
        sort_lines(&expected)
    );
}

#[test]
fn pagerank_matches_reference() {
    let mut rng = Rng::with_seed(3);
    let links: Vec<Vec<usize>> = (0..30).map(|_| (0..rng.usize(1..5)).map(|_| rng.usize(..30)).collect()).collect();
    let mut ranks = vec![1.0; 30];
    for _ in 0..300 {
        let mut next_ranks = vec![0.15; 30];
        for (targets, rank) in links.iter().zip(&ranks) {
            for &target in targets {
                next_ranks[target] += 0.85 * rank / targets.len() as f64;
            }
        }
        ranks = next_ranks;
    }
    let format_line = |(page, targets): (usize, &Vec<usize>)| {
        targets.iter().fold(format!("p{page}"), |line, target| format!("{line} p{target}")) + "\n"
    };
    let output = run_example(
        "pagerank",
        &[("links", &links.iter().enumerate().map(format_line).collect::<String>())],
        "--set tolerance=0.0001",
    );
    assert_close(
        &output,
        ranks.iter().enumerate().map(|(page, &rank)| (format!("p{page}"), vec![rank])).collect(),
        0.002,
    );
}

#[test]
fn kmeans_matches_reference() {
    let mut rng = Rng::with_seed(4);
    let points: Vec<[f64; 2]> = (0..150)
        .map(|index| [index % 3 * 9, index % 3 % 2 * 7].map(|centre| f64::from(centre) + rng.f64() * 5.0))
        .collect();
    let mut centroids = [points[0], points[3], points[1]];
    let initial_centroids: String =
        centroids.iter().enumerate().map(|(cluster, [x, y])| format!("c{cluster}\t{x}\t{y}\n")).collect();
    for _ in 0..50 {
        let compute_distance = |point: &[f64; 2], cluster: usize| {
            (point[0] - centroids[cluster][0]).hypot(point[1] - centroids[cluster][1])
        };
        let find_nearest_cluster = |point| {
            (0..3)
                .min_by(|&left, &right| compute_distance(point, left).total_cmp(&compute_distance(point, right)))
                .unwrap()
        };
        centroids = [0, 1, 2].map(|cluster| {
            let cluster_points: Vec<_> = points.iter().filter(|point| find_nearest_cluster(point) == cluster).collect();
            [0, 1].map(|axis| cluster_points.iter().map(|point| point[axis]).sum::<f64>() / cluster_points.len() as f64)
        });
    }
    let text: String = points.iter().map(|[x, y]| format!("{x} {y}\n")).collect();
    let output = run_example("kmeans", &[("points.txt", &text), ("centroids.txt", &initial_centroids)], "");
    assert_close(
        &output,
        centroids.iter().enumerate().map(|(cluster, centroid)| (format!("c{cluster}"), centroid.to_vec())).collect(),
        0.001,
    );
}

#[test]
fn tf_idf_matches_reference() {
    let mut rng = Rng::with_seed(5);
    let documents: Vec<_> = (0..12).map(|index| generate_words(&mut rng, 5 + index)).collect();
    let mut expected = BTreeMap::new();
    for (index, document) in documents.iter().enumerate() {
        for word in document {
            let term_frequency = document.iter().filter(|other| *other == word).count() as f64 / document.len() as f64;
            let document_frequency = documents.iter().filter(|other| other.contains(word)).count() as f64;
            expected.insert(format!("{word}\td{index}"), vec![term_frequency * (12.0 / document_frequency).ln()]);
        }
    }
    let text: String =
        documents.iter().enumerate().map(|(index, words)| format!("d{index}\t{}\n", words.join(" "))).collect();
    assert_close(&run_example("tf-idf", &[("documents", &text)], ""), expected, 0.0001);
}
