//! Makes the manual's table of operators from the rules, and tests that the manual has it.

use std::collections::BTreeSet;

use super::TABLES;
use crate::foreach;
use crate::lower::aliasing::AS_STRIDED;
use crate::lower::{library, views};

const MANUAL: &str = include_str!("../../../../../docs/operators.md");

/// ATen's operators among some rows' overloads.
fn operators<'a>(rows: impl Iterator<Item = &'a str>) -> BTreeSet<&'a str> {
    let overloads = rows.flat_map(str::split_ascii_whitespace).filter(|name| !library::is_library(name));
    overloads.filter_map(|name| name.split('.').next()).filter(|&name| name != "prims").collect()
}

fn row(family: &str, names: &BTreeSet<&str>) -> String {
    let quoted: Vec<String> = names.iter().map(|name| format!("`{name}`")).collect();
    format!("| {family} | {} | {} |\n", names.len(), quoted.join(" "))
}

#[test]
fn the_manual_lists_what_is_lowered() {
    let families = TABLES.iter().map(|(family, table)| (family, operators(table.iter().map(|row| row.0))));
    let all: BTreeSet<&str> = families.clone().flat_map(|(_, names)| names).collect();
    let mut table = String::from("| family | count | operators |\n|---|---|---|\n");
    table.extend(families.map(|(family, names)| row(family, &names)));
    table += &format!("| **all of these** | **{}** | |\n", all.len());
    table += &row("views, which need no kernel", &operators(views::VIEWS.iter().map(|row| row.0).chain([AS_STRIDED])));
    let lists: Vec<String> = foreach::names().collect();
    table += &row("on lists, split into those above", &operators(lists.iter().map(String::as_str)));
    assert!(MANUAL.contains(&table), "docs/operators.md should have this table:\n\n{table}");
}

#[test]
fn no_overload_has_two_rules() {
    let mut seen = BTreeSet::new();
    super::all().for_each(|(name, _)| assert!(seen.insert(name), "{name} has two rules"));
}
