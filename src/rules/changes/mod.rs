//! From a changed row to the work that it calls for.

mod binding;
mod cascade;
mod interest;

pub use self::binding::{Binding, RuleCounts};
pub use self::interest::sweeping_cascades;
