//! Renders a diagram as text, with the sections stacked vertically and each section's panels in columns.

use console::{Alignment, measure_text_width, pad_str};
use indicatif::HumanCount;

use super::diagram::{Diagram, DiagramSection, Panel};

const MAX_LINES_PER_PANEL: usize = 10;
const MIN_TERMINAL_WIDTH: usize = 20;
const INDENT: &str = "  ";
const COLUMN_SEPARATOR: &str = " │ ";

pub fn render_text(diagram: &Diagram, terminal_width: usize) -> String {
    let mut output = String::new();
    if let Some(key) = &diagram.key_filter {
        output += &format!("Only the key {key} is shown.\n\n");
    }
    let available_width = terminal_width.max(MIN_TERMINAL_WIDTH) - INDENT.len();
    let mut is_truncated = false;
    for section in &diagram.sections {
        is_truncated |= write_section(&mut output, section, available_width);
    }
    output += "→ is a tab, · a trailing space.\n";
    if is_truncated {
        output += "Output truncated; use --key K or --html FILE.\n";
    }
    output
}

/// Appends `section` to `output`. Returns true if a panel, a line or part of a line was omitted.
fn write_section(output: &mut String, section: &DiagramSection, available_width: usize) -> bool {
    *output += &format!("{}\n", section.title.to_uppercase());
    let columns: Vec<_> = section.panels.iter().map(format_column).collect();
    let max_line_width = columns.iter().flatten().map(|line| measure_text_width(line)).max().unwrap_or(0);
    let column_width = max_line_width.min(available_width);
    let separator_width = measure_text_width(COLUMN_SEPARATOR);
    let columns_per_table = ((available_width + separator_width) / (column_width + separator_width)).max(1);
    for (table_index, table_columns) in columns.chunks(columns_per_table).enumerate() {
        if table_index > 0 {
            output.push('\n');
        }
        write_table(output, table_columns, column_width);
    }
    if section.omitted_panel_count > 0 {
        *output += &format!("{INDENT}... and {} more\n", HumanCount(section.omitted_panel_count as u64));
    }
    if columns.is_empty() {
        *output += &format!("{INDENT}(nothing)\n");
    }
    output.push('\n');

    max_line_width > available_width
        || section.omitted_panel_count > 0
        || section.panels.iter().any(|panel| panel.total_line_count > MAX_LINES_PER_PANEL as u64)
}

/// Appends `columns` to `output`, with each cell padded or truncated to `column_width`.
fn write_table(output: &mut String, columns: &[Vec<String>], column_width: usize) {
    let row_count = columns.iter().map(Vec::len).max().unwrap_or(0);
    for row_index in 0..row_count {
        let cells: Vec<_> = columns
            .iter()
            .map(|column| column.get(row_index).map_or("", String::as_str))
            .map(|cell| pad_str(cell, column_width, Alignment::Left, Some("…")))
            .collect();
        *output += format!("{INDENT}{}", cells.join(COLUMN_SEPARATOR)).trim_end();
        output.push('\n');
    }
}

fn format_column(panel: &Panel) -> Vec<String> {
    let displayed_lines = &panel.lines[..panel.lines.len().min(MAX_LINES_PER_PANEL)];
    let mut column = vec![format!("[{}]", panel.title)];
    column.extend(displayed_lines.iter().map(|line| line.text.clone()));
    let omitted_count = panel.total_line_count - displayed_lines.len() as u64;
    if omitted_count > 0 {
        column.push(format!("... {} more", HumanCount(omitted_count)));
    } else if panel.total_line_count == 0 {
        column.push("(nothing)".to_owned());
    }
    column
}
