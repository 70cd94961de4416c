//! Line plots as SVG.

use anyhow::Result;
use plotters::prelude::*;

/// Okabe and Ito's colours, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(86, 180, 233),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
];

/// Named lines over two axes that start at zero.
#[derive(Debug, PartialEq)]
pub struct Plot {
    /// What the horizontal and the vertical axis show.
    pub axes: [&'static str; 2],
    /// Each line's name and points.
    pub lines: Vec<(String, Vec<(f64, f64)>)>,
}

impl Plot {
    /// Draws it.
    pub fn svg(&self) -> Result<String> {
        let (width, height) = self
            .lines
            .iter()
            .flat_map(|(_, points)| points)
            .fold((0f64, 0f64), |(x, y), point| (x.max(point.0), y.max(point.1)));
        let rises = self.lines.iter().all(|(_, points)| points.first().is_none_or(|first| first.1 < height / 2.0));
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, (720, 360)).into_drawing_area();
            area.fill(&WHITE)?;
            let mut chart = ChartBuilder::on(&area)
                .margin(12)
                .x_label_area_size(40)
                .y_label_area_size(50)
                .build_cartesian_2d(0.0..width, 0.0..height * 1.05)?;
            let whole = |value: &f64| format!("{value:.0}");
            chart
                .configure_mesh()
                .max_light_lines(0)
                .x_desc(self.axes[0])
                .y_desc(self.axes[1])
                .x_label_formatter(&whole)
                .y_label_formatter(&whole)
                .label_style(("sans-serif", 15))
                .draw()?;
            for ((name, points), colour) in self.lines.iter().zip(COLOURS.iter().cycle()) {
                let style = colour.stroke_width(2);
                chart
                    .draw_series(LineSeries::new(points.clone(), style))?
                    .label(name)
                    .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
            }
            chart
                .configure_series_labels()
                .position(if rises { SeriesLabelPosition::UpperLeft } else { SeriesLabelPosition::LowerLeft })
                .background_style(WHITE.mix(0.9))
                .label_font(("sans-serif", 15))
                .draw()?;
            area.present()?;
        }
        Ok(svg)
    }
}
