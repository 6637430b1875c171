//! From a changed row to the work that it calls for.

mod binding;
mod cascade;
mod interest;
mod mapper;

pub use self::interest::sweeping_cascades;
pub use self::mapper::Mapper;
