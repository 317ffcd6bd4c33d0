//! Renders a diagram as a self-contained HTML page.

use indicatif::HumanCount;

use super::diagram::{Diagram, DiagramSection, Panel, PanelLine};
use crate::teaching::escape::escape_markup;

/// Returns the page for `diagram`. `command_line` is shown in its header and must be printable.
pub fn render_html(diagram: &Diagram, command_line: &str) -> String {
    let key_filter_notice = match &diagram.key_filter {
        Some(key) => format!(" Only the key <b>{}</b> is shown.", escape_markup(key)),
        None => String::new(),
    };
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <title>mrstream trace</title>\n<style>\n{style}</style>\n\
         <header><h1>Data flow</h1><code>{command_line}</code>\n\
         <p>Select a key to highlight its records in every section. \
         → is a tab, · a trailing space.{key_filter_notice}</p></header>\n\
         <main>\n{sections}</main>\n<script>\n{script}</script>\n</html>\n",
        style = include_str!("page.css"),
        command_line = escape_markup(command_line),
        sections = diagram.sections.iter().map(render_section).collect::<String>(),
        script = include_str!("page.js"),
    )
}

fn render_section(section: &DiagramSection) -> String {
    let panels: String = section.panels.iter().map(render_panel).collect();
    let notice = render_omission_notice(section.omitted_panel_count as u64);
    format!("<section><h2>{}</h2><div>\n{panels}{notice}</div></section>\n", section.title)
}

fn render_panel(panel: &Panel) -> String {
    let lines: String = panel.lines.iter().map(render_line).collect();
    let notice = render_omission_notice(panel.total_line_count - panel.lines.len() as u64);
    format!("<article><h3>{}</h3>{lines}{notice}</article>\n", escape_markup(&panel.title))
}

fn render_line(line: &PanelLine) -> String {
    let text = escape_markup(&line.text);
    match &line.key {
        Some(key) => format!("<button data-key=\"{}\">{text}</button>", escape_markup(key)),
        None => format!("<span>{text}</span>"),
    }
}

fn render_omission_notice(omitted_count: u64) -> String {
    if omitted_count == 0 {
        return String::new();
    }
    format!("<p class=\"omitted\">{} more, not shown</p>", HumanCount(omitted_count))
}
