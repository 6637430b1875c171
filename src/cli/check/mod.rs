//! `unstale check`: every problem at once, each with its cure. Warnings are things to know, and don't fail it.

mod keys;
mod rules;
mod servers;

use std::rc::Rc;

use anyhow::Result;

use self::servers::check_servers;
use super::{ConfigFile, say};
use crate::config::Config;
use crate::model::error::describe;
use crate::rules::Plan;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  unstale check\n  unstale check --offline -c /etc/unstale/config.yaml")]
pub struct Options {
    #[command(flatten)]
    config: ConfigFile,
    /// Check the file alone, and connect to nothing
    #[arg(long)]
    offline: bool,
}

#[derive(Default)]
struct Report {
    lines: Vec<String>,
    problems: usize,
}

impl Report {
    fn note(&mut self, label: &str, text: impl std::fmt::Display) {
        let line = format!("{label:8} {text}");
        if !self.lines.contains(&line) {
            self.lines.push(line);
        }
    }

    fn problem(&mut self, text: impl std::fmt::Display) {
        let before = self.lines.len();
        for line in text.to_string().lines() {
            self.note("problem", line);
        }
        self.problems += self.lines.len() - before;
    }

    fn attempt<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.problem(describe(&error))).ok()
    }
}

pub async fn run(options: Options) -> Result<bool> {
    let mut report = Report::default();
    if let Some(config) = report.attempt(Config::load(&options.config.path)) {
        let (plan, problems) = Plan::of_sound_rules(&config, &[]);
        for problem in &problems {
            report.problem(problem);
        }
        report.note(
            "ok",
            format_args!(
                "{}: {} of {} rules are well formed",
                options.config.path.display(),
                plan.rules.len(),
                config.rules.len()
            ),
        );
        if !options.offline {
            check_servers(&mut report, Rc::new(config), Rc::new(plan)).await;
        }
    }
    for line in &report.lines {
        say(line)?;
    }
    say(format_args!("{} problem{}", report.problems, if report.problems == 1 { "" } else { "s" }))?;
    Ok(report.problems == 0)
}
