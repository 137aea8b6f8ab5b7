//! Every event of a trace, arranged for drawing.

mod builder;
mod fetch;
mod lane;
mod rows;
mod samples;

pub use self::builder::TimelineBuilder;
pub use self::fetch::TimelineFetch;
pub use self::rows::{RowContent, Timeline, TimelineRow};
