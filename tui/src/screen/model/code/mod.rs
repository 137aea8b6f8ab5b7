//! The whole run's time by the code that caused it: the hottest lines and operators, and the flame graphs.

pub mod folding;
pub mod graph;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use rocmtop_protocol::Frame;
use rocmtop_recorder::report::{CodeProfile, CodeTimes, Leaf, LineRow, OperatorRow};

use self::folding::Folding;
use self::graph::Graph;

/// The time that gives a frame its width, and a line its rank.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Weight {
    #[default]
    Gpu,
    Idle,
}

impl Weight {
    pub const ALL: [Self; 2] = [Self::Gpu, Self::Idle];

    pub fn of(self, times: &CodeTimes) -> u64 {
        match self {
            Self::Gpu => times.gpu_ns,
            Self::Idle => times.idle_ns,
        }
    }

    pub fn other(self) -> Self {
        if self == Self::Gpu { Self::Idle } else { Self::Gpu }
    }

    pub fn share_title(self) -> &'static str {
        if self == Self::Gpu { "% of GPU time" } else { "% of idle time" }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gpu => "GPU time",
            Self::Idle => "idle time",
        }
    }
}

/// The part of the profile that a view shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Topic {
    Everything,
    IdleTime,
    Kernel(Arc<str>),
}

/// A line or an operator, with its time. Its texts are the program's, and may hold control characters.
pub struct HotRow {
    /// This tells the row from the others in its list, and stays the same from one build to the next.
    pub key: Arc<str>,
    pub name: String,
    /// This is `None` for time that has no stack, or no operator.
    pub frame: Option<Arc<Frame>>,
    pub ns: u64,
    pub estimated: bool,
    /// Only operators' calls are counted.
    pub calls: Option<u64>,
    /// An operator's rates and its share of the peak, as a text, where its work is known.
    pub rates: Option<String>,
    pub winnable_ns: Option<u64>,
}

impl HotRow {
    fn of_line(line: LineRow, weight: Weight) -> Self {
        let mostly = line.mostly.as_ref().map_or(String::new(), |mostly| format!(" > {mostly}"));
        Self {
            key: format!("{:?}", line.frame).into(),
            name: line.label() + &mostly,
            frame: line.frame,
            ns: weight.of(&line.times),
            estimated: line.times.estimated,
            calls: None,
            rates: None,
            winnable_ns: None,
        }
    }

    fn rank_ns(&self) -> u64 {
        self.winnable_ns.unwrap_or(self.ns)
    }

    fn of_operator(operator: OperatorRow) -> Self {
        let frame = Frame::operator(operator.name.clone(), operator.inputs);
        Self {
            key: format!("{frame:?}").into(),
            name: operator.name,
            frame: Some(Arc::new(frame)),
            ns: operator.gpu_ns,
            estimated: operator.estimated,
            calls: Some(operator.calls),
            rates: operator.efficiency.text(operator.gpu_ns),
            winnable_ns: operator.efficiency.winnable_ns,
        }
    }
}

/// Lists the operators and, if there are any, the time outside them. A profile of one kernel has only a part of each
/// operator's time, so its rates are taken from the `whole` operators.
fn operators(profile: &CodeProfile, gpu_ns: u64, whole: Option<Vec<OperatorRow>>) -> Vec<HotRow> {
    let mut rows: Vec<_> = profile.operators().into_iter().map(HotRow::of_operator).collect();
    if let Some(whole) = whole {
        let whole: HashMap<_, _> =
            whole.into_iter().map(HotRow::of_operator).map(|row| (row.key.clone(), row)).collect();
        for row in &mut rows {
            let Some(whole) = whole.get(&row.key) else { continue };
            let share = row.ns as f64 / whole.ns.max(1) as f64;
            row.rates.clone_from(&whole.rates);
            row.winnable_ns = whole.winnable_ns.map(|ns| (ns as f64 * share) as u64);
        }
    }
    let ns = rows.iter().map(|row| row.ns).fold(gpu_ns, u64::saturating_sub);
    if !rows.is_empty() && ns > 0 {
        let name = "(no operator known)";
        let estimated = rows.iter().any(|row| row.estimated);
        let (key, name) = (name.into(), name.into());
        rows.push(HotRow {
            key,
            name,
            frame: None,
            ns,
            estimated,
            calls: None,
            rates: None,
            winnable_ns: None,
        });
    }
    rows.sort_by_key(|row| Reverse(row.rank_ns()));
    rows
}

pub struct CodeFigures {
    pub topic: Topic,
    pub total: CodeTimes,
    /// The operators are ranked by the time that could be won, and the lines by their time.
    pub operators: Vec<HotRow>,
    lines: [Vec<HotRow>; 2],
    /// The graphs are empty unless the topic is [`Topic::Everything`].
    own_graph: Graph,
    whole_graph: Graph,
}

impl CodeFigures {
    pub fn of(mut profile: CodeProfile, topic: Topic, folding: &mut Folding) -> Self {
        let whole = matches!(topic, Topic::Kernel(_)).then(|| profile.operators());
        profile.rows.retain(|row| match &topic {
            Topic::Everything => row.times.gpu_ns > 0 || row.times.idle_ns > 0,
            Topic::IdleTime => row.times.idle_ns > 0,
            Topic::Kernel(name) => matches!(&row.leaf, Leaf::Kernel(own) if own == name),
        });
        // Folding keeps every frame that decides a row's line or operator, and those are found sooner without the rest.
        let folded = folding.fold(&profile);
        let lines = |weight: Weight| {
            let lines = folded.lines(|row| weight.of(&row.times));
            lines.into_iter().map(|line| HotRow::of_line(line, weight)).collect()
        };
        let graph =
            |profile: &CodeProfile| Graph::of(if topic == Topic::Everything { &profile.rows } else { &[] });
        let total = profile.total();
        Self {
            total,
            operators: operators(&folded, total.gpu_ns, whole),
            lines: Weight::ALL.map(lines),
            own_graph: graph(&folded),
            whole_graph: graph(&profile),
            topic,
        }
    }

    pub fn lines(&self, weight: Weight) -> &[HotRow] {
        &self.lines[weight as usize]
    }

    pub fn graph(&self, has_libraries: bool) -> &Graph {
        if has_libraries { &self.whole_graph } else { &self.own_graph }
    }
}
