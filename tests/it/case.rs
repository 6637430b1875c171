//! A test case as a few lines of data, and the one check that judges them all.

use crate::support::{BYSTANDERS, Cache, Flavor, NO_GUARD, PRODUCT_RULE, Shop};

/// Declares one test per entry. Each entry lists the fields in which it differs from [`Case::PLAIN`].
macro_rules! cases {
    ($($name:ident { $($field:ident: $value:expr),* $(,)? })*) => {$(
        #[test]
        fn $name() {
            $crate::case::Case { $($field: $value,)* ..$crate::case::Case::PLAIN }.check();
        }
    )*};
}
pub(crate) use cases;

/// What the daemon is doing while the change is made.
#[derive(Clone, Copy, Debug)]
pub enum Timing {
    Live,
    /// Paused, so that it reads the events once the schema has moved on.
    Lagging,
    Stopped,
}

pub const EVERY_TIMING: &[Timing] = &[Timing::Live, Timing::Lagging, Timing::Stopped];
pub const LIVE_AND_STOPPED: &[Timing] = &[Timing::Live, Timing::Stopped];

#[derive(Clone, Copy)]
pub enum Sweep {
    Never,
    Allowed,
    /// With this reason in the metrics.
    For(&'static str),
}

/// With `gone`, `kept` and the bystanders cached, `change` must remove `gone` and nothing else.
pub struct Case<'a> {
    pub on: &'a [Flavor],
    /// Server flags. A case that has any gets a server of its own.
    pub flags: &'a [&'a str],
    /// Turns MySQL's GTIDs on.
    pub gtids: bool,
    /// SQL that runs in the shop before the daemon first starts.
    pub setup: &'a str,
    /// Every section but `mysql` and `redis`.
    pub config: &'a str,
    /// More fields for the `mysql` section.
    pub mysql: &'a str,
    pub timings: &'a [Timing],
    pub change: &'a str,
    pub gone: &'a [&'a str],
    pub kept: &'a [&'a str],
    pub sweep: Sweep,
    /// A later change, and the one key that it must clear without a sweep. This turns the guard off.
    pub then: Option<(&'a str, &'a str)>,
    /// How many rules are reported as broken at the end.
    pub broken: u8,
}

impl Case<'_> {
    pub const PLAIN: Self = Self {
        on: &Flavor::ALL,
        flags: &[],
        gtids: false,
        setup: "DO 0",
        config: PRODUCT_RULE,
        mysql: "",
        timings: &[Timing::Live],
        change: "DO 0",
        gone: &[],
        kept: &[],
        sweep: Sweep::Never,
        then: None,
        broken: 0,
    };

    pub fn check(&self) {
        assert!(!self.gone.is_empty(), "a case must clear something, to show that the daemon saw the change");
        for flavor in Flavor::covered_among(self.on) {
            for &timing in self.timings {
                println!("on {flavor}, {timing:?}");
                self.play(&self.open_shop(flavor), timing);
            }
        }
    }

    fn open_shop(&self, flavor: Flavor) -> Shop {
        let gtid_flags = if self.gtids { flavor.gtid_flags(true) } else { &[] };
        if self.flags.is_empty() {
            Shop::shared(flavor, gtid_flags)
        } else {
            Shop::alone(flavor, &[self.flags, gtid_flags].concat())
        }
    }

    fn play(&self, shop: &Shop, timing: Timing) {
        shop.sql(self.setup);
        let guard = if self.then.is_some() { NO_GUARD } else { "" };
        let mut daemon = shop.daemon_with_mysql(self.mysql, &[self.config, guard]).started();

        shop.cache.fill(&[self.gone, self.kept].concat());
        match timing {
            Timing::Live => drop(shop.sql(self.change)),
            Timing::Lagging => {
                daemon.signal("STOP");
                shop.sql(self.change);
                daemon.signal("CONT");
            }
            Timing::Stopped => {
                assert_eq!(daemon.stop(), 0);
                shop.sql(self.change);
                daemon.start();
            }
        }
        shop.cache.expect_gone(self.gone);
        daemon.settle();
        shop.cache.expect_kept(&[self.kept, &BYSTANDERS].concat());
        match self.sweep {
            Sweep::Never => assert_eq!(daemon.sweeps(), 0.0, "nothing calls for a sweep"),
            Sweep::Allowed => {}
            Sweep::For(reason) => {
                assert!(daemon.sweeps_for(reason) > 0.0, "no sweep was counted for the reason {reason}")
            }
        }

        if let Some((change, key)) = self.then {
            let sweeps_before = daemon.sweeps();
            shop.cache.fill(&[key]);
            shop.sql(change);
            shop.cache.expect_gone(&[key]);
            daemon.settle();
            assert_eq!(daemon.sweeps(), sweeps_before, "keys are exact again after the change");
        }
        assert_eq!(daemon.metric("unstale_rule_broken"), f64::from(self.broken), "broken rules");
    }
}
