//! What a rule does to its keys. Every match here is exhaustive, so the compiler lists what a new effect must answer.

use crate::config::Missing;
use crate::sql::select::Select;
use crate::value::spec::{Author, Content, Expiry, Ttl, ValueSpec, Writing};

pub enum Effect {
    /// The key goes, and the application loads it again.
    Delete,
    /// The key is rewritten if it is cached.
    Refresh(ValueSpec),
    /// Every row has a key, so the application may take a miss for "no such row".
    Mirror(ValueSpec),
}

/// What is done to a key whose value may be stale.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Remedy {
    Delete,
    /// The row is read, and the value is written by compare-and-set.
    Rewrite,
}

impl Effect {
    /// What is done to a key whose row has changed, or whose value an audit has found stale.
    pub fn on_change(&self) -> Remedy {
        match self {
            Self::Delete => Remedy::Delete,
            Self::Refresh(_) | Self::Mirror(_) => Remedy::Rewrite,
        }
    }

    /// What is done to a key that a sweep has found. Most are cold, so a row is read only for one that must stay.
    pub fn in_sweep(&self) -> Remedy {
        match self {
            Self::Delete | Self::Refresh(_) => Remedy::Delete,
            Self::Mirror(_) => Remedy::Rewrite,
        }
    }

    /// What is done to a value that somebody else wrote during a guard window, and that can't stay.
    pub fn under_guard(&self) -> Remedy {
        match self {
            Self::Delete => Remedy::Delete,
            Self::Refresh(_) | Self::Mirror(_) => Remedy::Rewrite,
        }
    }

    /// Whether every row must have its key. Then keys are created, put back when they are lost, and never deleted
    /// for mere doubt.
    pub fn keeps_every_row(&self) -> bool {
        match self {
            Self::Delete | Self::Refresh(_) => false,
            Self::Mirror(_) => true,
        }
    }

    /// The expiry of a value that is written now.
    pub fn expiry(&self) -> Expiry {
        if let Some(ttl) = self.ttl() {
            return Expiry::After(ttl.shortest + ttl.jitter.mul_f64(fastrand::f64()));
        }
        match self {
            Self::Delete | Self::Refresh(_) => Expiry::Unchanged,
            Self::Mirror(_) => Expiry::Never,
        }
    }

    /// The action's name, as the config spells it.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::Refresh(_) => "refresh",
            Self::Mirror(_) => "mirror",
        }
    }

    fn value(&self) -> Option<(&ValueSpec, Author)> {
        match self {
            Self::Delete => None,
            Self::Refresh(value) => Some((value, Author::Application)),
            Self::Mirror(value) => Some((value, Author::Daemon)),
        }
    }

    pub fn writes_values(&self) -> bool {
        self.value().is_some()
    }

    /// How values are written from their rows' columns, or `None` if they aren't.
    pub fn writing(&self) -> Option<Writing<'_>> {
        let (value, author) = self.value()?;
        match &value.content {
            Content::Columns(format) => Some(Writing { format, missing: value.missing.as_ref(), author }),
            Content::Query(_) => None,
        }
    }

    /// The SELECT that gives the values, if one does.
    pub fn query(&self) -> Option<&Select> {
        match &self.value()?.0.content {
            Content::Columns(_) => None,
            Content::Query(query) => Some(query),
        }
    }

    pub fn missing(&self) -> Option<&Missing> {
        self.value()?.0.missing.as_ref()
    }

    pub fn ttl(&self) -> Option<Ttl> {
        self.value()?.0.ttl
    }
}
