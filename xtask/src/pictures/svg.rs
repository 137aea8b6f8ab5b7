//! Draws a terminal's screens as SVG. Lines and blocks are shapes, so that they join whatever font the reader has.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use rocmtop_e2e::Glyph;

const WIDTH: f64 = 8.0;
const HEIGHT: f64 = 16.0;
const MARGIN: f64 = 10.0;
const FONTS: &str = "'DejaVu Sans Mono',Menlo,Consolas,monospace";
/// These are xterm's own sixteen colours.
const SIXTEEN: [u32; 16] = [
    0x000000, 0xcd0000, 0x00cd00, 0xcdcd00, 0x0000ee, 0xcd00cd, 0x00cdcd, 0xe5e5e5, 0x7f7f7f, 0xff0000,
    0x00ff00, 0xffff00, 0x5c5cff, 0xff00ff, 0x00ffff, 0xffffff,
];

pub type Screen = Vec<Vec<Glyph>>;
type Rgb = [u8; 3];

/// The terminal's own two colours.
#[derive(Clone, Copy)]
pub struct Paper {
    background: Rgb,
    text: Rgb,
}

pub const DARK: Paper = Paper { background: [0x12, 0x14, 0x18], text: [0xdc, 0xdf, 0xe4] };
pub const LIGHT: Paper = Paper { background: [0xff; 3], text: [0x1c; 3] };

fn rgb_of(index: u8) -> Rgb {
    match index {
        ..16 => [16, 8, 0].map(|shift| (SIXTEEN[usize::from(index)] >> shift) as u8),
        232.. => [8 + 10 * (index - 232); 3],
        _ => [36, 6, 1]
            .map(|unit| (index - 16) / unit % 6)
            .map(|step| if step == 0 { 0 } else { 55 + 40 * step }),
    }
}

fn mixed(ink: Rgb, ground: Rgb, share: f64) -> Rgb {
    std::array::from_fn(|part| (f64::from(ink[part]) * share + f64::from(ground[part]) * (1.0 - share)) as u8)
}

fn hex([red, green, blue]: Rgb) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

/// Returns the rectangles that draw a symbol, as left, top, width and height, and how much of the ink they have.
fn shapes(symbol: char) -> Option<(Vec<[f64; 4]>, f64)> {
    let eighths =
        |symbols: &str| symbols.chars().position(|each| each == symbol).map(|index| index as f64 + 1.0);
    let whole = vec![[0.0, 0.0, WIDTH, HEIGHT]];
    if let Some(level) = eighths("▁▂▃▄▅▆▇█") {
        return Some((vec![[0.0, HEIGHT - 2.0 * level, WIDTH, 2.0 * level]], 1.0));
    } else if let Some(level) = eighths("▏▎▍▌▋▊▉") {
        return Some((vec![[0.0, 0.0, level, HEIGHT]], 1.0));
    } else if let Some(level) = eighths("░▒▓") {
        return Some((whole, level / 4.0));
    } else if symbol == '■' {
        return Some((vec![[0.5, 4.0, 7.0, 8.0]], 1.0));
    }
    let arms = [
        ("│╰╯├┤┴┼", [4.0, 0.0, 1.0, 9.0]),
        ("│╭╮├┤┬┼", [4.0, 8.0, 1.0, 8.0]),
        ("╮╯┤┬┴┼", [0.0, 8.0, 4.0, 1.0]),
        ("╭╰├┬┴┼", [4.0, 8.0, 4.0, 1.0]),
        ("─", [0.0, 8.0, WIDTH, 1.0]),
    ];
    let own =
        Vec::from_iter(arms.into_iter().filter(|(symbols, _)| symbols.contains(symbol)).map(|(_, arm)| arm));
    (!own.is_empty()).then_some((own, 1.0))
}

/// Rectangles by colour. One that continues the one before is joined to it.
#[derive(Default)]
struct Layer(BTreeMap<Rgb, Vec<[f64; 4]>>);

impl Layer {
    fn add(&mut self, colour: Rgb, [left, top, width, height]: [f64; 4]) {
        let all = self.0.entry(colour).or_default();
        match all.last_mut() {
            Some(last) if [last[0] + last[2], last[1], last[3]] == [left, top, height] => last[2] += width,
            _ => all.push([left, top, width, height]),
        }
    }

    fn paths(&self) -> String {
        let path = |(&colour, all): (&Rgb, &Vec<[f64; 4]>)| {
            let outlines = String::from_iter(
                all.iter().map(|[x, y, width, height]| format!("M{x} {y}h{width}v{height}h-{width}z")),
            );
            format!(r#"<path fill="{}" d="{outlines}"/>"#, hex(colour))
        };
        self.0.iter().map(path).collect()
    }
}

fn row(glyphs: &[Glyph], paper: Paper) -> String {
    let (mut grounds, mut figures) = (Layer::default(), Layer::default());
    let mut words: Vec<(Rgb, bool, Vec<f64>, String)> = Vec::new();
    for (column, glyph) in glyphs.iter().enumerate() {
        let left = column as f64 * WIDTH;
        let colour = glyph.colour.map_or(paper.text, rgb_of);
        let colour = if glyph.is_faint { mixed(colour, paper.background, 0.55) } else { colour };
        let (ink, ground) =
            if glyph.is_reversed { (paper.background, colour) } else { (colour, paper.background) };
        if glyph.is_reversed {
            grounds.add(ground, [left, 0.0, WIDTH, HEIGHT]);
        }
        if glyph.is_underlined {
            figures.add(ink, [left, HEIGHT - 2.0, WIDTH, 1.0]);
        }
        if let Some((rectangles, share)) = shapes(glyph.symbol) {
            for [x, y, width, height] in rectangles {
                figures.add(mixed(ink, ground, share), [left + x, y, width, height]);
            }
        } else if glyph.symbol != ' ' {
            // librsvg reads only the first position of a text, so each word is one of its own.
            let is_continued = words.last().is_some_and(|(last_ink, is_bold, lefts, _)| {
                (*last_ink, *is_bold) == (ink, glyph.is_bold)
                    && lefts.last().is_some_and(|last| left - last < 1.5 * WIDTH)
            });
            if !is_continued {
                words.push((ink, glyph.is_bold, Vec::new(), String::new()));
            }
            if let Some((.., lefts, text)) = words.last_mut() {
                lefts.push(left);
                text.push(glyph.symbol);
            }
        }
    }
    let mut svg = grounds.paths() + &figures.paths();
    for (ink, is_bold, lefts, text) in words {
        let lefts = Vec::from_iter(lefts.iter().map(f64::to_string)).join(" ");
        let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let class = if is_bold { r#" class="b""# } else { "" };
        _ = write!(svg, r#"<text x="{lefts}" y="12" fill="{}"{class}>{text}</text>"#, hex(ink));
    }
    svg
}

/// Shows each screen for its time, and then begins again. A reader that cannot animate shows the screen at `still`.
pub fn animation(screens: &[(Screen, Duration)], still: usize, paper: Paper) -> String {
    let all: Duration = screens.iter().map(|&(_, time)| time).sum();
    let (mut rows, mut style, mut frames, mut start) =
        (Vec::new(), String::new(), String::new(), Duration::ZERO);
    for (index, (screen, time)) in screens.iter().enumerate() {
        let visibility = if index == still { "" } else { r#" visibility="hidden""# };
        _ = write!(frames, r#"<g id="f{index}"{visibility}>"#);
        for (line, glyphs) in screen.iter().enumerate() {
            // Most rows stay the same from one screen to the next, and are stored once.
            let drawn = row(glyphs, paper);
            let id = rows.iter().position(|known| *known == drawn).unwrap_or(rows.len());
            rows.extend((id == rows.len()).then_some(drawn));
            _ = write!(frames, r##"<use href="#r{id}" y="{}"/>"##, line as f64 * HEIGHT);
        }
        frames += "</g>\n";
        if screens.len() > 1 {
            let [from, to] = [start, start + *time].map(|time| 100.0 * time.div_duration_f64(all));
            _ = writeln!(
                style,
                "#f{index}{{animation:k{index} {:.1}s step-end infinite}}@keyframes k{index}{{0%{{visibility:hidden}}\
                 {from:.2}%{{visibility:visible}}{to:.2}%{{visibility:hidden}}}}",
                all.as_secs_f64()
            );
        }
        start += *time;
    }
    let rows =
        String::from_iter(rows.iter().enumerate().map(|(id, row)| format!("<g id=\"r{id}\">{row}</g>\n")));
    let first = &screens[0].0;
    let [width, height] =
        [first[0].len() as f64 * WIDTH, first.len() as f64 * HEIGHT].map(|side| side + 2.0 * MARGIN);
    format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="{FONTS}" font-size="13.2">
<style>.b{{font-weight:bold}}path{{shape-rendering:crispEdges}}
{style}</style>
<rect width="{width}" height="{height}" rx="6" fill="{}"/>
<defs>
{rows}</defs>
<g transform="translate({MARGIN} {MARGIN})">
{frames}</g>
</svg>
"#,
        hex(paper.background)
    )
}

pub fn picture(screen: Screen, paper: Paper) -> String {
    animation(&[(screen, Duration::ZERO)], 0, paper)
}
