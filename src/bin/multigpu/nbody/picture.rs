//! A picture of the bodies as a telescope would take it: points of light that merge into a glow.

use std::io::{self, Write};

use multigpu::nbody::Body;
use rayon::prelude::*;

/// The picture's width and height.
const SIDE: usize = 1024;
/// From no light to the most, evenly spaced.
const PALETTE: [[f32; 3]; 6] = [
    [4.0, 5.0, 14.0],
    [38.0, 48.0, 120.0],
    [128.0, 92.0, 186.0],
    [236.0, 142.0, 140.0],
    [255.0, 214.0, 150.0],
    [255.0, 255.0, 250.0],
];

pub struct Picture {
    /// What is shown, with the ranges of the axes.
    pub caption: String,
    rgb: Vec<u8>,
}

impl Picture {
    pub fn of(bodies: &[Body]) -> Self {
        let frame = Frame::around(bodies);
        let mean_mass = bodies.iter().map(|body| body.mass / bodies.len() as f64).sum::<f64>();
        let mut light = vec![0.0; SIDE * SIDE];
        let mut shown = 0;
        for body in bodies {
            let Some(pixel) = frame.pixel(body) else { continue };
            // A planet must be seen beside its sun, and a massless body too.
            let brightness =
                if mean_mass > 0.0 { (body.mass / mean_mass).sqrt().clamp(0.2, 8.0) } else { 1.0 };
            deposit(&mut light, pixel, brightness as f32);
            shown += 1;
        }

        // The fewer the bodies, the larger each is drawn.
        let radius = (6.0 * (bodies.len() as f32).powf(-0.22)).max(0.6);
        let (core, halo) = (blur(&light, radius), blur(&light, 4.0 * radius + 3.0));
        let light: Vec<_> = core.iter().zip(halo).map(|(core, halo)| core + 0.8 * halo).collect();
        // An astronomer's stretch: linear for single bodies, logarithmic where they crowd.
        let faint = 0.04 / (std::f32::consts::TAU * radius * radius);
        let brightest = light.iter().fold(faint, |most, &value| value.max(most));
        let faint = faint.max(brightest / 300.0);
        let stretch = |value: f32| (value / faint).asinh() / (brightest / faint).asinh();
        let rgb = Vec::from_par_iter(light.into_par_iter().map(|value| colour(stretch(value))));
        Self {
            caption: format!("{shown} of {} bodies, {}", bodies.len(), frame.ranges()),
            rgb: rgb.into_flattened(),
        }
    }

    pub fn write_png(&self, output: &mut dyn Write) -> io::Result<()> {
        let mut encoder = png::Encoder::new(output, SIDE as u32, SIDE as u32);
        encoder.set_color(png::ColorType::Rgb);
        encoder.set_compression(png::Compression::Fast);
        encoder.add_text_chunk("Description".into(), self.caption.clone())?;
        let mut writer = encoder.write_header()?;
        writer.write_image_data(&self.rgb)?;
        Ok(writer.finish()?)
    }
}

/// The square of space that is shown.
struct Frame {
    /// Across and up.
    axes: [usize; 2],
    centre: [f64; 2],
    half_side: f64,
}

impl Frame {
    /// Holds the bulk of the bodies, however far a few have been flung.
    fn around(bodies: &[Body]) -> Self {
        let spans =
            [0, 1, 2].map(|axis| span(bodies.iter().map(|body| body.position[axis]).collect()));
        let half = spans.map(|[low, high]| high / 2.0 - low / 2.0);
        // Looks along z, unless that would show a flat system from its edge.
        let axes = match half {
            [x, y, z] if y < z / 4.0 && y <= x => [0, 2],
            [x, _, z] if x < z / 4.0 => [1, 2],
            _ => [0, 1],
        };
        let half_side = 1.15 * half[axes[0]].max(half[axes[1]]);
        let centre = axes.map(|axis| spans[axis][0].midpoint(spans[axis][1]));
        Self { axes, centre, half_side: if half_side > 0.0 { half_side } else { 1.0 } }
    }

    /// The column and row, with fractions, unless the body is out of view.
    fn pixel(&self, body: &Body) -> Option<[f32; 2]> {
        let [across, up] =
            [0, 1].map(|i| (body.position[self.axes[i]] - self.centre[i]) / self.half_side);
        let last = (SIDE - 1) as f32;
        let pixel = [across, -up].map(|offset| (offset as f32 + 1.0) / 2.0 * last);
        pixel.iter().all(|at| (0.0..last).contains(at)).then_some(pixel)
    }

    fn ranges(&self) -> String {
        let [across, up] = [0, 1].map(|i| {
            let (low, high) = (self.centre[i] - self.half_side, self.centre[i] + self.half_side);
            format!("{} from {low:.3e} to {high:.3e}", ["x", "y", "z"][self.axes[i]])
        });
        format!("{across} across and {up} up")
    }
}

/// The range of the values, cut off a little beyond their middle 90%.
fn span(mut values: Vec<f64>) -> [f64; 2] {
    let last = values.len() - 1;
    let mut ranked = |rank| *values.select_nth_unstable_by(rank, f64::total_cmp).1;
    let tail = (last + 10) / 20;
    let (low, high) = (ranked(tail), ranked(last - tail));
    let margin = 0.25 * (high - low);
    [ranked(0).max(low - margin), ranked(last).min(high + margin)]
}

/// Shares a body's light among the four pixels around it.
fn deposit(light: &mut [f32], [column, row]: [f32; 2], brightness: f32) {
    let shares = |at: f32| [(at as usize, 1.0 - at.fract()), (at as usize + 1, at.fract())];
    for (row, down) in shares(row) {
        for (column, across) in shares(column) {
            light[row * SIDE + column] += brightness * down * across;
        }
    }
}

/// A Gaussian blur: twice along the columns, turning the image over in between and after.
fn blur(image: &[f32], sigma: f32) -> Vec<f32> {
    let reach = (4.0 * sigma).ceil() as usize;
    let weight = |distance: usize| {
        (-0.5 * (distance as f32 / sigma).powi(2)).exp() / (sigma * std::f32::consts::TAU.sqrt())
    };
    let pass = |image: &[f32]| -> Vec<f32> {
        let mut blurred = vec![0.0; SIDE * SIDE];
        blurred.par_chunks_mut(SIDE).enumerate().for_each(|(row, target)| {
            let near = image
                .chunks(SIDE)
                .enumerate()
                .take(row + reach + 1)
                .skip(row.saturating_sub(reach));
            for (other, source) in near {
                let weight = weight(row.abs_diff(other));
                target.iter_mut().zip(source).for_each(|(sum, value)| *sum += weight * value);
            }
        });
        (0..SIDE * SIDE).into_par_iter().map(|at| blurred[at % SIDE * SIDE + at / SIDE]).collect()
    };
    pass(&pass(image))
}

fn colour(level: f32) -> [u8; 3] {
    let at = level.clamp(0.0, 1.0) * (PALETTE.len() - 1) as f32;
    let below = (at as usize).min(PALETTE.len() - 2);
    let (low, high, share) = (PALETTE[below], PALETTE[below + 1], at - below as f32);
    [0, 1, 2].map(|channel| (low[channel] + share * (high[channel] - low[channel])).round() as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(position: [f64; 3]) -> Body {
        Body { mass: 1.0, position, velocity: [0.0; 3] }
    }

    fn red(picture: &Picture, column: usize, row: usize) -> u8 {
        picture.rgb[3 * (row * SIDE + column)]
    }

    #[test]
    fn x_runs_to_the_right_and_y_up() {
        let picture =
            Picture::of(&[at([-1.0, -1.0, 0.0]), at([1.0, 1.0, 0.0]), at([1.0, -1.0, 0.0])]);
        let corners = [(67, 67), (956, 67), (67, 956), (956, 956)];
        assert_eq!(corners.map(|(column, row)| red(&picture, column, row)), [4, 255, 255, 255]);
    }

    #[test]
    fn a_lone_massless_body_is_in_the_middle() {
        let picture = Picture::of(&[Body { mass: 0.0, ..at([3e30, 0.0, 0.0]) }]);
        assert_eq!(red(&picture, SIDE / 2, SIDE / 2), 255);
    }

    #[test]
    fn a_runaway_does_not_shrink_the_rest() {
        let mut bodies: Vec<_> = (0..20).map(|i| at([f64::from(i), 0.0, 0.0])).collect();
        bodies.push(at([1e12, 0.0, 0.0]));
        let frame = Frame::around(&bodies);
        assert!(frame.half_side < 20.0);
        assert_eq!(bodies.iter().filter_map(|body| frame.pixel(body)).count(), 20);
    }

    #[test]
    fn a_flat_system_is_seen_from_above() {
        assert_eq!(Frame::around(&[at([0.0; 3]), at([1.0, 0.0, 1.0])]).axes, [0, 2]);
        assert_eq!(Frame::around(&[at([0.0; 3]), at([0.0, 1.0, 1.0])]).axes, [1, 2]);
    }
}
