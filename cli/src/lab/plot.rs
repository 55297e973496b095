//! Backlog, completions, rejections, what was learned and the breaker's state, on one time axis.

use std::collections::BTreeSet;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::Comparison;
use super::record::{Calls, Run, States};
use super::scenario::Scenario;
use super::units::to_seconds;

pub const WIDTH: u32 = 900;
const PANEL: u32 = 166;
const STATES: u32 = 140;
const LEFT: i32 = 78;
const RIGHT: i32 = 24;
/// A longer run is drawn with several seconds to a point.
const MOST_POINTS: usize = 800;

const INK: RGBColor = RGBColor(40, 40, 40);
pub const GRID: RGBColor = RGBColor(230, 230, 230);
pub const PROTECTED: RGBColor = RGBColor(0, 114, 178);
pub const UNPROTECTED: RGBColor = RGBColor(185, 185, 185);
const TROUBLE: RGBAColor = RGBAColor(204, 121, 167, 0.15);
const CLOSED: RGBColor = RGBColor(160, 216, 192);
const OPEN: RGBColor = RGBColor(200, 70, 0);
const HALF_OPEN: RGBColor = RGBColor(245, 200, 70);

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
type Line = Vec<(f64, f64)>;
type Legend<'a> = [(&'a str, RGBAColor)];
type Layer = (RGBColor, fn(States) -> u16);

pub fn svg(scenario: &Scenario, Comparison { run, unprotected }: &Comparison) -> Result<String> {
    let both = |line: fn(&Run) -> Line| (vec![line(run)], unprotected.as_ref().map(line));
    let mut panels = vec![
        ("Backlog", both(|run| levels(&run.backlog))),
        ("Useful completions a second", both(|run| rates(&run.completed))),
        ("Rejections a second", both(|run| rates(&run.rejected))),
    ];
    for (title, list) in [
        ("Learned limit on calls in flight", &run.learned_limit),
        ("Learned rate, in calls a second", &run.learned_rate),
    ] {
        let stretches = in_force(list);
        panels.extend((!stretches.is_empty()).then_some((title, (stretches, None))));
    }

    let (mut picture, height) = (String::new(), PANEL * panels.len() as u32);
    let root = SVGBackend::with_string(&mut picture, (WIDTH, height + STATES)).into_drawing_area();
    root.fill(&WHITE)?;
    let (upper, lower) = root.margin(8, 0, 0, 0).split_vertically(height);

    let mut legend = Vec::new();
    if unprotected.is_some() {
        legend.extend([("protected", PROTECTED.into()), ("unprotected", UNPROTECTED.into())]);
    }
    let troubles = BTreeSet::from_iter(scenario.incidents().map(|(name, _)| name));
    let troubles = Vec::from_iter(troubles).join(", ");
    legend.extend(scenario.troubled().map(|_| (troubles.as_str(), TROUBLE)));

    for (area, (title, (own, other))) in upper.split_evenly((panels.len(), 1)).iter().zip(panels) {
        heading(area, title, &std::mem::take(&mut legend))?;
        lines(area, scenario, own, other)?;
    }
    states(&lower, scenario, run)?;
    root.present()?;
    drop((root, upper, lower));
    Ok(picture)
}

/// The highest level of each stretch, so that no peak is lost.
fn levels(list: &[Calls]) -> Line {
    let stride = list.len().div_ceil(MOST_POINTS);
    let point = |(index, stretch): (usize, &[Calls])| {
        ((index * stride) as f64, stretch.iter().map(|calls| calls.0).fold(0.0, f64::max))
    };
    list.chunks(stride).enumerate().map(point).collect()
}

/// A step for each stretch, at its mean. What happened at the very start joins the first second.
fn rates(list: &[Calls]) -> Line {
    let stride = list.len().div_ceil(MOST_POINTS);
    let step = |(index, stretch): (usize, &[Calls])| {
        let at_start = if index == 0 { list[0].0 } else { 0.0 };
        let mean = stretch.iter().fold(at_start, |sum, calls| sum + calls.0) / stretch.len() as f64;
        [index * stride, index * stride + stretch.len()].map(|second| (second as f64, mean))
    };
    list[1..].chunks(stride).enumerate().flat_map(step).collect()
}

/// A line for each stretch in which a learned figure was in force, at its lowest if seconds share a point.
fn in_force(list: &[Option<f64>]) -> Vec<Line> {
    let stride = list.len().div_ceil(MOST_POINTS).max(1);
    let lowest = |stretch: &[Option<f64>]| stretch.iter().flatten().copied().reduce(f64::min);
    let points = Vec::from_iter(list.chunks(stride).map(lowest).enumerate());
    let step = |&(index, value): &(usize, Option<f64>)| {
        let ends = [-0.5, 0.5].map(|side| (index as f64 + side) * stride as f64);
        value.map(|value| ends.map(|second| (second.clamp(0.0, (list.len() - 1) as f64), value)))
    };
    let line = |stretch: &[_]| stretch.iter().filter_map(step).flatten().collect();
    points
        .split(|point| point.1.is_none())
        .filter(|stretch| !stretch.is_empty())
        .map(line)
        .collect()
}

pub fn font(size: u32) -> TextStyle<'static> {
    ("sans-serif", size).into_font().color(&INK)
}

fn heading(area: &Area, title: &str, legend: &Legend) -> Result<()> {
    let centred = Pos::new(HPos::Left, VPos::Center);
    area.draw_text(title, &font(18).pos(centred), (LEFT, 16))?;
    let mut right = WIDTH as i32 - RIGHT;
    for (label, colour) in legend.iter().rev() {
        let left = right - area.estimate_text_size(label, &font(16))?.0 as i32;
        area.draw_text(label, &font(16).pos(centred), (left, 16))?;
        area.draw(&Rectangle::new([(left - 20, 10), (left - 6, 22)], colour.filled()))?;
        right = left - 40;
    }
    Ok(())
}

/// Only the last chart has a `time_axis`, which serves them all.
fn chart<'a, 'b>(
    area: &'a Area<'b>,
    seconds: u32,
    top: f64,
    time_axis: bool,
) -> Result<Chart<'a, 'b>> {
    let mut chart = ChartBuilder::on(area)
        .margin_top(32)
        .margin_bottom(8)
        .margin_right(RIGHT)
        .y_label_area_size(LEFT)
        .x_label_area_size(if time_axis { 42 } else { 0 })
        .build_cartesian_2d(0.0..f64::from(seconds), 0.0..top)?;
    let number = |number: &f64| ((number * 1e3).round() / 1e3).to_string();
    let mut mesh = chart.configure_mesh();
    mesh.label_style(font(15)).axis_style(UNPROTECTED).bold_line_style(GRID).max_light_lines(0);
    mesh.x_labels(13).x_label_formatter(&number).y_label_formatter(&number).x_desc("seconds");
    mesh.y_labels(if !time_axis {
        5
    } else if top > 1.0 {
        2
    } else {
        0
    })
    .draw()?;
    Ok(chart)
}

fn lines(
    area: &Area,
    scenario: &Scenario,
    own: Vec<Line>,
    unprotected: Option<Line>,
) -> Result<()> {
    let points = own.iter().chain(&unprotected).flatten();
    let top = points.map(|point| point.1).fold(1.0, f64::max) * 1.08;
    let mut chart = chart(area, scenario.seconds, top, false)?;
    chart.draw_series(scenario.incidents().map(|(_, span)| {
        let [from, to] = [span.start, span.end.min(scenario.end())].map(to_seconds);
        Rectangle::new([(from, 0.0), (to, top)], TROUBLE.filled())
    }))?;
    if let Some(line) = unprotected {
        // Wider, so that it shows where the two runs agree.
        chart.draw_series(LineSeries::new(line, UNPROTECTED.stroke_width(5)))?;
    }
    for line in own {
        chart.draw_series(LineSeries::new(line, PROTECTED.stroke_width(2)))?;
    }
    Ok(())
}

/// The replicas in each state, stacked.
fn states(area: &Area, scenario: &Scenario, run: &Run) -> Result<()> {
    let (replicas, end) = (scenario.replicas, f64::from(scenario.seconds));
    let mut chart = chart(area, scenario.seconds, replicas.into(), true)?;
    if run.states.is_empty() {
        return heading(area, "No breaker", &[]);
    }
    let legend =
        [("closed", CLOSED.into()), ("open", OPEN.into()), ("half-open", HALF_OPEN.into())];
    heading(
        area,
        if replicas == 1 { "Breaker" } else { "Breakers, one for each replica" },
        &legend,
    )?;
    let layers: [Layer; 3] = [
        (CLOSED, |states| states.closed + states.open + states.half_open),
        (HALF_OPEN, |states| states.open + states.half_open),
        (OPEN, |states| states.open),
    ];
    let at_first = (0.0, States { closed: replicas, ..States::default() });
    for (colour, height) in layers {
        let ends = run.changes.iter().map(|change| change.0).chain([end]);
        let steps = std::iter::once(&at_first).chain(&run.changes).zip(ends);
        let outline =
            steps.flat_map(|(&(from, states), to)| [from, to].map(|x| (x, height(states).into())));
        chart.draw_series(AreaSeries::new(outline, 0.0, colour))?;
    }
    Ok(())
}
