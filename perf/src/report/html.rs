//! Renders a page as HTML. `maud` escapes all text, and `plotters` that in the plots.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::{Page, Section};

impl Page {
    pub fn to_html(&self) -> String {
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    h1 { (self.title) }
                    .summary { @for line in &self.summary { p { (line) } } }
                    @for section in &self.sections { (render(section)) }
                }
            }
        };
        page.into_string()
    }
}

fn render(section: &Section) -> Markup {
    html! {
        section {
            h2 { (section.title) }
            @for plot in &section.plots { figure { (PreEscaped(plot.as_str())) } }
            .scroll {
                table .facts[section.headings.is_empty()] {
                    thead { tr { @for heading in &section.headings { th { (heading) } } } }
                    tbody {
                        @for row in &section.rows { tr { @for cell in row { td { (cell) } } } }
                    }
                }
            }
            @for note in &section.notes { p .note { (note) } }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::plot::{Axis, Lines, Series};
    use super::*;

    #[test]
    fn markup_in_any_text_stays_text() {
        let text = "<b>R&D</b>";
        let axis = Axis { title: text, format: |value| value.to_string(), logarithmic: true };
        let series = vec![Series { name: text.into(), points: vec![(1.0, 2.0), (30.0, 4.0)] }];
        let plot = Lines { x: axis, y: axis, series, limit: None }.draw().unwrap();
        let mut section = Section::new(text, &[text, text]);
        section.fact(text, text);
        section.notes.push(text.into());
        section.plots.push(plot);

        let page = Page { title: text.into(), summary: vec![text.into()], sections: vec![section] };

        let html = page.to_html();
        assert!(
            html.contains("<svg") && html.contains("&lt;b&gt;R&amp;D") && !html.contains("<b>")
        );
    }
}
