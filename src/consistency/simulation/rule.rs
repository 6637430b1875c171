//! The one rule, and the real judge for its values.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::clock::{MS, Micros};
use super::world::{KEYS, Row};
use crate::config::Config;
use crate::fixtures::{row, table};
use crate::model::{Point, Table};
use crate::rules::catalog::facts::KnownKeys;
use crate::rules::{Catalog, Conventions, Plan};
use crate::value::Cached;
use crate::value::judge::{self, Fields, Names, Verdict};

pub struct Rule {
    pub catalog: Catalog,
    table: Table,
    names: Names,
}

pub fn key_of(name: &[u8]) -> usize {
    KEYS.iter().position(|key| key.as_bytes() == name).expect("one of the keys")
}

impl Rule {
    pub fn new(window: Micros) -> Self {
        let yaml = format!(
            "{{mysql: {{url: 'mysql://u@db'}}, redis: {{url: 'redis://cache'}}, guard: {{window: {}ms}},
              rules: [{{table: shop.item, key: 'item:{{id}}'}}]}}",
            window / MS
        );
        let plan = Rc::new(Plan::new(&Config::read(yaml.as_bytes()).unwrap()).unwrap());
        let table = table("shop.item", &["id int", "price int", "note int"]);
        let mut catalog = Catalog::new(plan, Conventions::default(), &KnownKeys::new());
        catalog.install(&table.name, table.clone().into(), Point::default());
        Self { catalog, names: Names::new(&table, &BTreeMap::new()), table }
    }

    pub fn judge(&self, key: usize, cached: &Cached, selected: Option<Row>) -> Verdict {
        if cached.is_lease() {
            return Verdict::Lease;
        }
        let selected = selected.map(|Row { price, note }| {
            let cells = [Some(key as u8), Some(price), note].map(|cell| cell.map(|cell| cell.to_string()));
            row(&self.table, &cells.each_ref().map(Option::as_deref))
        });
        let (plan, fields) = (&self.catalog.plan, Fields::of(cached, &self.names));
        judge::by_row(
            plan.rules[0].criteria(),
            cached,
            &fields,
            &self.names,
            selected.as_ref(),
            &self.catalog.server.zone,
        )
    }
}
