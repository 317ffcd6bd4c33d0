//! The list of built-in examples. A unit test keeps it consistent with `examples-scripts/README.md`.

/// A job whose scripts are in `examples-scripts/` and whose data is in `testdata/{name}/`.
pub struct Example {
    pub name: &'static str,
    /// The concept that the example demonstrates, without a final period.
    pub description: &'static str,
    /// The command that prints `expected.txt` when run in `examples-scripts/`.
    pub command: &'static str,
    /// A variant of `command` with an intentional bug, which prints `expected-wrong.txt`.
    pub incorrect_command: Option<&'static str>,
}

impl Example {
    pub fn iter_commands(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.command).chain(self.incorrect_command)
    }

    pub fn is_pipeline(&self) -> bool {
        self.command.starts_with("mrstream run ")
    }
}

pub const EXAMPLES: &[Example] = &[
    Example {
        name: "wordcount",
        description: "Map, shuffle, reduce; the reducer is also the combiner",
        command: "mrstream -m wordcount/map.py -c wordcount/reduce.py -r wordcount/reduce.py \
                  ../testdata/wordcount/input",
        incorrect_command: None,
    },
    Example {
        name: "coins",
        description: "Grouping records by key",
        command: "mrstream -m coins/map.py -r coins/reduce.py --sort-by '-k1,1n' ../testdata/coins/input",
        incorrect_command: None,
    },
    Example {
        name: "word-length",
        description: "Choosing the key; numeric key order",
        command: "mrstream -m word-length/map.py -r wordcount/reduce.py --sort-by '-k1,1n' \
                  ../testdata/word-length/input",
        incorrect_command: None,
    },
    Example {
        name: "max-temperature",
        description: "A reducer that is also a valid combiner",
        command: "mrstream -m max-temperature/map.py -c max-temperature/reduce.py -r max-temperature/reduce.py \
                  ../testdata/max-temperature/input",
        incorrect_command: None,
    },
    Example {
        name: "mean-temperature",
        description: "A separate combiner: each value is a sum and a count",
        command: "mrstream -m mean-temperature/map.py -c mean-temperature/combine.py -r mean-temperature/reduce.py \
                  --lines-per-task 1 ../testdata/mean-temperature/input",
        incorrect_command: Some(
            "mrstream -m mean-temperature/map.py -c mean-temperature/wrong_combine.py \
             -r mean-temperature/reduce.py --lines-per-task 1 ../testdata/mean-temperature/input",
        ),
    },
    Example {
        name: "ranked-index",
        description: "Secondary sort by the shuffle, not in the reducer's memory",
        command: "mrstream -m ranked-index/map.py -r ranked-index/reduce.py --sort-by '-k1,1 -k2,2nr' \
                  ../testdata/ranked-index/input",
        incorrect_command: None,
    },
    Example {
        name: "common-friends",
        description: "An ordered pair as the key",
        command: "mrstream -m common-friends/map.py -r common-friends/reduce.py ../testdata/common-friends/input",
        incorrect_command: None,
    },
    Example {
        name: "friend-count",
        description: "Word count applied to other data",
        command: "mrstream -m friend-count/map.py -r wordcount/reduce.py ../testdata/friend-count/input",
        incorrect_command: None,
    },
    Example {
        name: "join",
        description: "Tagging rows with their table, derived from the input file's name",
        command: "mrstream -m join/map.py -r join/reduce.py ../testdata/join/input",
        incorrect_command: None,
    },
    Example {
        name: "matrix-multiply",
        description: "Sending one value to many keys",
        command: "mrstream -m matrix-multiply/map.py -r matrix-multiply/reduce.py --env A_ROWS=2 --env B_COLUMNS=2 \
                  ../testdata/matrix-multiply/input",
        incorrect_command: None,
    },
    Example {
        name: "word-frequency",
        description: "Two steps; the second sorts in the shuffle, with any number of reducers",
        command: "mrstream run word-frequency/pipeline.toml",
        incorrect_command: None,
    },
    Example {
        name: "top-k",
        description: "Each reducer keeps its own top K, and a second step selects the global top K",
        command: "mrstream run top-k/pipeline.toml",
        incorrect_command: None,
    },
    Example {
        name: "order-join",
        description: "A join with a mapper for each table",
        command: "mrstream run order-join/pipeline.toml",
        incorrect_command: None,
    },
    Example {
        name: "pagerank",
        description: "A loop that ends when a counter is zero",
        command: "mrstream run pagerank/pipeline.toml",
        incorrect_command: None,
    },
    Example {
        name: "kmeans",
        description: "A loop whose output is the next round's side file",
        command: "mrstream run kmeans/pipeline.toml",
        incorrect_command: None,
    },
    Example {
        name: "tf-idf",
        description: "Concurrent steps, and one step's output as another's side file",
        command: "mrstream run tf-idf/pipeline.toml",
        incorrect_command: None,
    },
];

#[cfg(test)]
mod tests {
    use super::{EXAMPLES, Example};

    const README: &str = include_str!("../../examples-scripts/README.md");

    #[test]
    fn readme_lists_the_same_examples() {
        let rows: Vec<_> = README.lines().filter(|line| line.starts_with("| `")).collect();
        assert_eq!(rows.len(), EXAMPLES.len());
        for (row, Example { name, description, .. }) in rows.iter().zip(EXAMPLES) {
            assert!(row.starts_with(&format!("| `{name}` | {description} |")), "{row}");
        }
    }

    #[test]
    fn readme_lists_the_same_commands() {
        let mut actual: Vec<_> = README.lines().filter(|line| line.starts_with("mrstream ")).collect();
        let mut expected: Vec<_> = EXAMPLES.iter().flat_map(Example::iter_commands).collect();
        actual.sort_unstable();
        expected.sort_unstable();
        assert_eq!(actual, expected);
    }
}
