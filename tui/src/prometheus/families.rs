//! Prometheus's text format, and labels of which there cannot be too many.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt::Write;

use foldhash::HashMap;
use rocmtop_protocol::{Id, Merge, Sum};
use rocmtop_recorder::text::printable;

const MAX_LABEL_BYTES: usize = 200;
const OTHERS: &str = "(others)";

pub type Labels = Vec<(&'static str, String)>;

/// A long text is cut, and keeps a checksum of the whole.
fn label_value(text: &str) -> String {
    let mut value = printable(text).into_owned();
    if value.len() > MAX_LABEL_BYTES {
        value.truncate(value.floor_char_boundary(MAX_LABEL_BYTES - 12));
        _ = write!(value, "...{:08x}", crc32fast::hash(text.as_bytes()));
    }
    value.replace('\\', "\\\\").replace('"', "\\\"")
}

#[derive(Default)]
pub struct Page(pub String);

impl Page {
    /// A name that ends in `_total` is a counter. Samples with equal labels are added up.
    pub fn add(&mut self, name: &str, help: &str, samples: impl IntoIterator<Item = (Labels, f64)>) {
        let mut series = BTreeMap::<String, f64>::new();
        for (labels, value) in samples {
            let labels: Vec<_> =
                labels.iter().map(|(name, text)| format!("{name}=\"{}\"", label_value(text))).collect();
            let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
            *series.entry(labels).or_default() += value;
        }
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        _ = writeln!(self.0, "# HELP rocmtop_{name} {help}\n# TYPE rocmtop_{name} {kind}");
        series.iter().for_each(|(labels, value)| _ = writeln!(self.0, "rocmtop_{name}{labels} {value}"));
    }
}

/// Gives some names a series of their own, for good, and sums the rest. No series ever goes down.
pub struct Leaders {
    limit: usize,
    seen: HashMap<Id, Sum>,
    own: BTreeMap<Id, Sum>,
    others: Sum,
}

impl Leaders {
    pub fn new(limit: usize) -> Self {
        Self { limit, seen: HashMap::default(), own: BTreeMap::new(), others: Sum::default() }
    }

    pub fn update(&mut self, parts: impl Iterator<Item = (Id, Sum)>) {
        let mut totals = HashMap::<Id, Sum>::default();
        parts.for_each(|(id, sum)| totals.entry(id).or_default().merge(&sum));
        let growth = |(&id, total): (&Id, &Sum)| {
            let before = self.seen.get(&id).copied().unwrap_or_default();
            (id, Sum { calls: total.calls - before.calls, total_ns: total.total_ns - before.total_ns })
        };
        let mut grown: Vec<_> = totals.iter().map(growth).filter(|(_, sum)| sum.calls > 0).collect();
        grown.sort_by_key(|&(id, sum)| (Reverse(sum.total_ns), id));
        let all_ns = grown.iter().fold(0, |all_ns, (_, sum)| sum.total_ns.saturating_add(all_ns));
        for (id, sum) in grown {
            // Half of the places are kept for what matters, since warm-up runs many kernels once.
            let room = if sum.total_ns > all_ns / 100 { self.limit } else { self.limit / 2 };
            let has_place = self.own.len() < room || self.own.contains_key(&id);
            if has_place { self.own.entry(id).or_default() } else { &mut self.others }.merge(&sum);
        }
        self.seen = totals;
    }

    pub fn series(&self, name_of: impl Fn(Id) -> String) -> Vec<(String, Sum)> {
        let others = (self.others.calls > 0).then(|| (OTHERS.into(), self.others));
        self.own.iter().map(|(&id, &sum)| (name_of(id), sum)).chain(others).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_names_gives_few_series_that_add_up() {
        let (mut leaders, each) = (Leaders::new(10), Sum { calls: 1, total_ns: 5 });
        leaders.update((0..1000).map(|id| (id, each)));
        let latecomer = (5000, Sum { calls: 2, total_ns: 900 });
        leaders.update((0..2000).map(|id| (id, each)).chain([latecomer]));
        let series = leaders.series(|id| id.to_string());
        assert_eq!(
            series[5..],
            [("5000".into(), latecomer.1), (OTHERS.into(), Sum { calls: 1995, total_ns: 9975 })]
        );
    }

    #[test]
    fn a_name_stays_inside_its_label() {
        let mut page = Page::default();
        page.add("a_total", "A.", [(vec![("kernel", "x\"} 1\n\\".into())], 2.0)]);
        assert!(page.0.ends_with("counter\nrocmtop_a_total{kernel=\"x\\\"} 1\\\\n\\\\\"} 2\n"), "{}", page.0);
        assert_ne!(label_value(&"é".repeat(300)), label_value(&"é".repeat(301)));
    }
}
