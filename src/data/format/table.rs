//! Detects from `head`, the first bytes of a text input, whether the input is a table and which delimiter it uses.

use bstr::{BString, ByteSlice};

use crate::data::records::{Framing, find_unquoted};

const DELIMITERS: &[u8] = b",;\t|";
/// The number of rows examined. It is small because a later row with a different field count does not make a header
/// less likely.
const SAMPLE_ROW_COUNT: usize = 5;

/// Returns whether `head` is a table whose first line has no digit, and so may hold column names.
pub fn may_have_header(head: &[u8]) -> bool {
    let has_digit = |line: &[u8]| line.iter().any(u8::is_ascii_digit);
    let lines = sample_rows(&Framing::Lines, head);
    let Some((first_line, data_lines)) = lines.split_first() else { return false };
    if has_digit(first_line) {
        return false;
    }
    let is_delimited_by =
        |delimiter: u8| is_rectangular(lines.iter().map(|line| 1 + bytecount::count(line, delimiter)));
    let is_whitespace_delimited =
        data_lines.iter().any(|line| has_digit(line)) && is_rectangular(lines.iter().map(|line| line.fields().count()));
    is_whitespace_delimited || DELIMITERS.iter().any(|&delimiter| is_delimited_by(delimiter) || is_csv(head, delimiter))
}

/// Returns whether some column is non-numeric in the first line and numeric in the other sampled lines, which suggests
/// a header even if that line has digits.
pub fn has_names_above_numbers(head: &[u8]) -> bool {
    let lines = sample_rows(&Framing::Lines, head);
    let is_number = |field: &[u8]| field.trim_ascii().to_str().is_ok_and(|text| text.parse::<f64>().is_ok());
    let has_named_numeric_column = |delimiter: u8| {
        let is_numeric: Vec<Vec<bool>> =
            lines.iter().map(|line| line.split_str(&[delimiter]).map(is_number).collect()).collect();
        (0..is_numeric[0].len())
            .any(|column| !is_numeric[0][column] && is_numeric[1..].iter().all(|row| row.get(column) == Some(&true)))
    };
    lines.len() == SAMPLE_ROW_COUNT && DELIMITERS.iter().any(|&delimiter| has_named_numeric_column(delimiter))
}

/// Returns whether the first line of `head` is blank, `sep=`, one of several comments, or a title: a line with at most
/// half as many fields as each of the last sampled rows.
pub fn has_preamble(head: &[u8]) -> bool {
    let lines: Vec<_> = head[..Framing::Lines.find_last_record_end(head)].lines().take(1000).collect();
    let [first_line, second_line, ..] = lines[..] else { return false };
    if first_line.trim_ascii().is_empty()
        || first_line.trim_start_with(|character| character == '"').starts_with(b"sep=")
    {
        return true;
    }
    let is_comment = |line: &[u8]| [&b"#"[..], b"@", b"//", b"%"].iter().any(|marker| line.starts_with(marker));
    if is_comment(first_line) && is_comment(second_line) {
        return true;
    }
    let rows: Vec<_> = lines[1..].iter().rev().filter(|line| !line.is_empty()).take(SAMPLE_ROW_COUNT).collect();
    let is_title_for = |delimiter: u8| {
        let field_counts = || rows.iter().map(|row| count_csv_fields(row, delimiter));
        // pandas leaves the name of its index column empty, so only trailing empty fields are padding.
        let title_field_count =
            count_csv_fields(first_line.trim_end_with(|character| character == char::from(delimiter)), delimiter);
        let is_short = field_counts()
            .all(|count| title_field_count <= 1.max(count / 2) || is_comment(first_line) && title_field_count != count);
        is_rectangular(field_counts()).then_some(is_short)
    };
    // With decimal commas, two delimiters can match the rows, so all matching delimiters must give the same result.
    let results: Vec<_> = DELIMITERS.iter().filter_map(|&delimiter| is_title_for(delimiter)).collect();
    if results.is_empty() { first_line.starts_with(b"# ") } else { !results.contains(&false) }
}

/// Returns whether a table without the `.csv` extension should be read as CSV: it is delimited by commas or semicolons,
/// or `head` has a quoted newline.
pub fn needs_csv_framing(head: &[u8]) -> bool {
    let has_quoted_newline = |delimiter: u8| {
        let framing = Framing::Csv([delimiter].into());
        let complete_records = &head[..framing.find_last_record_end(head)];
        framing.count_records(complete_records) < Framing::Lines.count_records(complete_records)
    };
    DELIMITERS
        .iter()
        .any(|&delimiter| is_csv(head, delimiter) && (b",;".contains(&delimiter) || has_quoted_newline(delimiter)))
}

/// Returns a CSV framing with every delimiter that gives the sampled rows equal field counts, or with comma and
/// semicolon if there is none.
pub fn choose_csv_framing(head: &[u8]) -> Framing {
    let delimiters: BString = DELIMITERS.iter().copied().filter(|&delimiter| is_csv(head, delimiter)).collect();
    Framing::Csv(if delimiters.is_empty() { ",;".into() } else { delimiters })
}

fn is_csv(head: &[u8], delimiter: u8) -> bool {
    let rows = sample_rows(&Framing::Csv([delimiter].into()), head);
    is_rectangular(rows.iter().map(|row| count_csv_fields(row, delimiter)))
}

fn count_csv_fields(mut row: &[u8], delimiter: u8) -> usize {
    let mut field_count = 1;
    while let Some(offset) = find_unquoted(row, &[delimiter], delimiter) {
        row = &row[offset + 1..];
        field_count += 1;
    }
    field_count
}

/// Returns the first [`SAMPLE_ROW_COUNT`] complete, non-empty records of `head`.
fn sample_rows<'a>(framing: &Framing, head: &'a [u8]) -> Vec<&'a [u8]> {
    framing
        .split_records(&head[..framing.find_last_record_end(head)])
        .filter(|row| !row.trim_with(|character| character == '\r' || character == '\n').is_empty())
        .take(SAMPLE_ROW_COUNT)
        .collect()
}

/// Returns whether there are at least two rows, all with the same field count of at least two.
fn is_rectangular(field_counts: impl Iterator<Item = usize>) -> bool {
    let field_counts: Vec<_> = field_counts.collect();
    field_counts.len() >= 2 && field_counts[0] >= 2 && field_counts.iter().all(|&count| count == field_counts[0])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_possible_header_in_tables() {
        for head in [
            "name,city\nann,oslo\nbob,rome\n",
            "name;price\r\ntea;1,50\r\n",
            "a\tb\n\"open\tx\ny\tz\n",
            "a|b\n\n1|2\n",
            "name   age\nann 31\n",
            "id,note\n1,\"one, two\nthree\"\n2,x\n",
        ] {
            assert!(may_have_header(head.as_bytes()), "{head}");
        }
    }

    #[test]
    fn detects_no_header_in_prose_logs_or_headerless_data() {
        for head in [
            "",
            "the cat sat\non the mat\n",
            "well, yes\nno\n",
            "10.0.0.1 GET /\n10.0.0.2 GET /\n",
            "c1,ann\nc2,bob\n",
            "word\n1\n2\n",
        ] {
            assert!(!may_have_header(head.as_bytes()), "{head}");
        }
    }

    #[test]
    fn tells_a_preamble_from_a_header() {
        for first_lines in ["sep=;\n", "\n", "Sales 2024\n", "Sales;;\n", "# exported\n", "##a;b;c\n#x\n"] {
            assert!(has_preamble(format!("{first_lines}id;city;n\n1;a;1,5\n2;b;2,5\n").as_bytes()), "{first_lines}");
        }
        for head in [
            "id;city;n\n1;a;1,5\n2;b;2,5\n",
            "#id,n\n1,2\n3,4\n",
            "name\nann\nbob\n",
            ",n\n",
            "a b\n1 2\n3 4\n",
            ",n\n0,1\n1,2\n",
        ] {
            assert!(!has_preamble(head.as_bytes()), "{head}");
        }
    }

    #[test]
    fn detects_semicolon_delimiter_despite_decimal_commas() {
        assert_eq!(choose_csv_framing(b"a;b\n1,5;2,5\n"), Framing::Csv(";".into()));
        assert_eq!(choose_csv_framing(b"1,5;2,5\n1,5;2,5\n"), Framing::Csv(",;".into()));
    }
}
